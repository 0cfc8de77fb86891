"""Text that is safe to put on a wire."""

import contextlib

_LONGEST_ERROR = 50_000


def well_formed(text: str) -> str:
    """Replaces lone surrogates, which no UTF-8 encoder accepts, with U+FFFD."""
    if text.isascii():
        return text
    return text.encode("utf-16", "surrogatepass").decode("utf-16", "replace")


def describe(error: BaseException) -> str:
    """Never empty, as an exception's own text can be."""
    name, text = type(error).__name__, ""
    with contextlib.suppress(Exception):  # a host's exception can have a broken __str__
        text = well_formed(str(error)[:_LONGEST_ERROR])
    return f"{name}: {text}" if text else name
