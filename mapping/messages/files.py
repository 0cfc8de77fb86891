"""A file's bytes as a part of a message: text if it is text, and else an attachment."""

import base64
import math
import mimetypes
import re
from urllib.parse import unquote_to_bytes

from charset_normalizer import from_bytes

from turnfsm.fsm.messages import Attachment
from turnfsm.mapping.errors import invalid
from turnfsm.mapping.text import well_formed

DATA_URL = re.compile(r"data:[\w.+/-]*(;[^,\n]{0,200})?,")

_TEXT_TYPES = ("text/", "application/json", "application/xml", "application/yaml")
_MEDIA_TYPES = ("image/", "audio/", "video/", "application/pdf")
_OFFICE_FILES = (".doc", ".docx", ".xls", ".xlsx", ".pptx", ".zip")
_KNOWN_TYPES = mimetypes.MimeTypes()
# Offered every code page, the library reads "café;12 €" as Cyrillic.
_ENCODINGS = ["utf_8", "utf_16", "utf_32", "cp1252"]
# Nearly any bytes are cp1252, but no Western text has control codes or whole words of accents.
_NOT_WESTERN = re.compile(rb"[\x00-\x08\x0e-\x19]|[\xa1-\xff]{5}")


def file_part(data: bytes, mime_type: str, name: str) -> str | Attachment:
    """A text file's text under its name, or else an attachment. Raises `Failure`."""
    return _part(
        data, well_formed(mime_type), well_formed(name), repr(name) if name else "The file"
    )


def from_base64(payload: str, mime_type: str, name: str, where: str) -> str | Attachment:
    try:
        data = base64.b64decode("".join(payload.split()), validate=True)
    except ValueError as error:
        raise invalid(f"{where} is not valid base64 ({error}).") from None
    return _part(data, mime_type, name, where)


def from_data_url(url: str, name: str, where: str) -> str | Attachment:
    header, _, payload = url.removeprefix("data:").partition(",")
    if "base64" in _fields(header):
        return from_base64(payload, header, name, where)
    return _part(unquote_to_bytes(payload), header, name, where)


def from_bare_data(data: str, name: str, where: str) -> str | Attachment:
    """Base64 if its name says binary, and else the text itself."""
    mime_type = _type_by_name(name)
    if mime_type.startswith(_MEDIA_TYPES) or name.lower().endswith(_OFFICE_FILES):
        return from_base64(data, mime_type or "application/zip", name, where)
    return text_file(data, name)


def text_file(text: str, name: str) -> str:
    return f"Attached file {name!r}:\n{text}" if name else text


def _part(data: bytes, content_type: str, name: str, where: str) -> str | Attachment:
    if not data:
        raise invalid(f"{where} is an empty file.")
    mime_type, *parameters = _fields(content_type)
    if mime_type in ("", "application/octet-stream"):  # what browsers say of a type unknown to them
        is_pdf = data.startswith(b"%PDF-")
        mime_type = _type_by_name(name) or ("application/pdf" if is_pdf else "text/plain")
    if not mime_type.startswith(_MEDIA_TYPES):
        charset = dict(p.split("=", 1) for p in parameters if "=" in p).get("charset", "")
        try:
            return text_file(_text(data, charset), name)
        except (ValueError, LookupError) as error:
            # Scripts and CSV files come under many types, so only a failure shows binary data.
            if mime_type.startswith(_TEXT_TYPES) or _type_by_name(name) == "text/csv":
                advice = "Save it as UTF-8, or state its charset in its type"
                raise invalid(f"{where} cannot be read as text ({error}). {advice}.") from None
    return Attachment(mime_type, base64.b64encode(data).decode(), name=name)


def _text(data: bytes, charset: str) -> str:
    """A byte-order mark comes first, then a stated charset, then UTF-8, and then cp1252."""
    # With no threshold: a table of numbers and signs looks like noise to the library.
    found = from_bytes(
        data, cp_isolation=_ENCODINGS, threshold=math.inf, preemptive_behaviour=False
    )
    best = min(found, key=lambda reading: reading.encoding == "cp1252", default=None)
    if charset and not (best and best.bom):
        text = data.decode(charset)
    elif best and not (best.encoding == "cp1252" and _NOT_WESTERN.search(data)):
        text = str(best)
    else:
        raise ValueError("it is not UTF-8, UTF-16 or Western European")
    if "\0" in text:
        raise ValueError("it holds NUL bytes")
    return well_formed(text.removeprefix("\ufeff"))


def _fields(content_type: str) -> list[str]:
    return content_type.lower().replace(" ", "").split(";")


def _type_by_name(name: str) -> str:
    return _KNOWN_TYPES.guess_type(name)[0] or ""
