"""Any value's data as JSON. It goes by what a value can do, and so imports no library for it."""

import itertools
from collections.abc import Iterable, Iterator, Mapping
from functools import partial
from typing import Any

import attrs
import msgspec
import pydantic_core

from turnfsm.mapping.text import well_formed

_AS_THEY_ARE = {int, float, bool, type(None)}
_MISSING = ("NAType", "NaTType")  # pandas' own
_MOST_ITEMS = 2**24  # an iterator may have no end


def to_json(value: Any, *, strict: bool = False) -> str:
    """`strict` raises for a value that has no data to give; otherwise its text stands in."""
    return pydantic_core.to_json(
        _tidied(value),
        fallback=partial(_unpacked, strict=strict),
        bytes_mode="base64",
        inf_nan_mode="strings",
    ).decode()


def listed(items: Iterable[Any]) -> list[Any]:
    found = list(itertools.islice(items, _MOST_ITEMS))
    if len(found) == _MOST_ITEMS:
        raise ValueError(f"it has over {_MOST_ITEMS} items")
    return found


def _tidied(value: Any) -> Any:
    """Without what pydantic would refuse, or write wrongly."""
    kind = type(value)
    if kind in _AS_THEY_ARE:
        return value
    if kind is str:
        return well_formed(value)
    if isinstance(value, dict):
        return {well_formed(k) if type(k) is str else k: _tidied(v) for k, v in value.items()}
    if isinstance(value, list | tuple | set):
        return [_tidied(item) for item in value]
    if isinstance(value, Iterator):
        return _tidied(listed(value))
    return None if kind.__name__ in _MISSING else value


def _unpacked(value: Any, *, strict: bool) -> Any:
    kind, dtype = type(value), getattr(value, "dtype", None)
    if hasattr(kind, "as_block"):
        if strict:
            raise TypeError("a File must be returned alone or in a list")
        return value.as_block()
    if hasattr(kind, "reset_index") and hasattr(kind, "notna"):
        return _tidied(_rows_of_pandas(value))
    if names := getattr(dtype, "names", None):
        return list(value) if value.ndim else {name: value[name] for name in names}
    if getattr(dtype, "kind", "") in ("M", "m"):
        return _tidied(value.astype(str).tolist())  # otherwise it would give nanoseconds
    for method in ("tolist", "to_dicts", "to_pylist", "to_list", "_asdict"):
        if hasattr(kind, method):
            return _tidied(getattr(value, method)())
    if attrs.has(kind):
        return _tidied(attrs.asdict(value, recurse=False))
    if isinstance(value, msgspec.Struct):
        return _tidied(msgspec.structs.asdict(value))
    if isinstance(value, Mapping) or (hasattr(kind, "keys") and hasattr(kind, "__getitem__")):
        return _tidied(dict(value))
    is_array = hasattr(value, "shape") and not kind.__name__.lower().endswith("dtype")
    if hasattr(kind, "__iter__") and not is_array:
        return _tidied(listed(value))
    # An id or an address has a text that is all of it. A repr is never that.
    if not strict or (any("__str__" in vars(c) for c in kind.__mro__[:-1]) and not is_array):
        return well_formed(str(value))
    raise TypeError(f"there is no JSON for {kind.__name__}")


def _rows_of_pandas(table: Any) -> Any:
    index = table.index
    is_counting = (getattr(index, "start", None), getattr(index, "step", None)) == (0, 1)
    if index.name is not None or not is_counting:
        table = table.reset_index(allow_duplicates=True)
    table = table.astype(object).where(table.notna(), None)
    if table.ndim == 1:
        return table.tolist()
    return table.to_dict("records" if table.columns.is_unique else "split")
