"""Text, images and files, in the blocks of Chat Completions, Responses and Anthropic."""

from collections.abc import Callable, Iterable, Mapping
from typing import Any

from msgspec.structs import replace

from turnfsm.fsm.messages import Attachment
from turnfsm.mapping.errors import invalid
from turnfsm.mapping.messages import files
from turnfsm.mapping.messages.fields import Fields

Part = str | Attachment

_TEXT_BLOCKS = ("text", "input_text", "output_text")


def parse_block(block: Mapping[str, Any], where: str) -> Part:
    """Raises `Failure`, which names `where`."""
    return _part(Fields(block, where))


def parts_of(blocks: Iterable[Fields]) -> list[Part]:
    parts: list[Part] = []
    for block in blocks:
        if block.get("type") == "document":  # the one block that can be several parts
            parts += _document_parts(block)
        else:
            parts.append(_part(block))
    return [part for part in parts if part]


def text_of(blocks: Iterable[Fields], where: str) -> str:
    parts = parts_of(blocks)
    texts = [part for part in parts if isinstance(part, str)]
    if len(texts) < len(parts):
        raise invalid(f"{where} can hold only text.")
    return "\n".join(texts)


def block_of(part: Part) -> dict[str, str]:
    """The block that is read as this part. It is also the Responses API's form."""
    if isinstance(part, str):
        return {"type": "input_text", "text": part}
    data_url = part.data and f"data:{part.mime_type};base64,{part.data}"
    block = {"type": "input_file", "file_data": data_url, "file_url": part.url}
    if part.mime_type.startswith("image/"):
        block = {"type": "input_image", "image_url": data_url or part.url}
    block |= {"file_id": part.file_id, "filename": part.name, "detail": part.detail}
    return {key: value for key, value in block.items() if value}


def is_text_block(block: Any) -> bool:
    is_block = isinstance(block, Mapping) and block.get("type") in _TEXT_BLOCKS
    return is_block and isinstance(block.get("text"), str)


def _part(block: Fields) -> Part:
    kind = block.text("type")
    if kind not in BLOCKS:
        known = ", ".join(BLOCKS)
        raise invalid(f"{block.where} of type {kind!r} cannot be sent. Blocks are: {known}.")
    return BLOCKS[kind](block)


def _image(block: Fields, key: str) -> Part:
    url = block.text(key)
    if files.DATA_URL.match(url):
        return _detailed(files.from_data_url(url, block.text("filename"), block.where), block)
    return _elsewhere(block, "image/*", url or block.text("file_url"))


def _chat_image(block: Fields) -> Part:
    if isinstance(block.get("image_url"), str):  # as many servers take it
        return _image(block, "image_url")
    return _image(block.child("image_url"), "url")


def _file(block: Fields, *, is_base64: bool) -> Part:
    data, name = block.text("file_data"), block.text("filename")
    if not data:
        return _elsewhere(block, "application/*", block.text("file_url"))
    if files.DATA_URL.match(data):
        return _detailed(files.from_data_url(data, name, block.where), block)
    if is_base64:
        return files.from_base64(data, "", name, block.where)
    return files.from_bare_data(data, name, block.where)


def _audio(block: Fields) -> Part:
    audio = block.child("input_audio")
    mime_type = f"audio/{audio.text('format', required=True)}"
    return files.from_base64(audio.text("data"), mime_type, "", block.where)


def _elsewhere(block: Fields, mime_type: str, url: str) -> Part:
    file_id, name = block.text("file_id"), block.text("filename")
    if not (url or file_id):
        raise invalid(f"{block.where} is empty: it has no data, URL or file_id.")
    return _detailed(Attachment(mime_type, url=url, file_id=file_id, name=name), block)


def _detailed(part: Part, block: Fields) -> Part:
    return part if isinstance(part, str) else replace(part, detail=block.text("detail"))


def _source(block: Fields, any_type: str) -> Part:
    source, name = block.child("source"), block.text("title")
    match source.text("type"):
        case "base64":
            mime_type = source.text("media_type", required=True)
            return files.from_base64(source.text("data"), mime_type, name, block.where)
        case "text":
            return files.text_file(source.text("data", required=True), name)
        case "url" if url := source.text("url"):
            if files.DATA_URL.match(url):
                return files.from_data_url(url, name, block.where)
            return Attachment(any_type, url=url, name=name)
        case "file":
            raise invalid(f"{source.where} is a file that only Anthropic can read. Send its data.")
    raise invalid(f"{source.where} must be of type base64, text, content or url, and not empty.")


def _document_parts(block: Fields) -> list[Part]:
    source, context = block.child("source"), block.text("context")
    if source.get("type") != "content":
        return [context, _source(block, "application/*")]
    inner = [
        _only(part, *_TEXT_BLOCKS, "image") for part in source.blocks("content", required=True)
    ]
    return [context, files.text_file("", block.text("title")).strip(), *inner]


def _document(block: Fields) -> Part:
    parts = parts_of([block])
    return parts[0] if len(parts) == 1 else text_of([block], block.where)


def _search_result(block: Fields) -> Part:
    passages = (str(_only(passage, *_TEXT_BLOCKS)) for passage in block.blocks("content"))
    return "\n".join([f"{block.text('title')} ({block.text('source')}):", *passages])


def _only(block: Fields, *kinds: str) -> Part:
    if block.get("type") not in kinds:
        raise invalid(f"{block.where} must be of type {' or '.join(kinds)}.")
    return _part(block)


BLOCKS: dict[str, Callable[[Fields], Part]] = {
    **dict.fromkeys(_TEXT_BLOCKS, lambda block: block.text("text", required=True)),
    "refusal": lambda block: block.text("refusal", required=True),
    "input_image": lambda block: _image(block, "image_url"),
    "input_file": lambda block: _file(block, is_base64=False),
    "image_url": _chat_image,
    "file": lambda block: _file(block.child("file"), is_base64=True),
    "input_audio": _audio,
    "image": lambda block: _source(block, "image/*"),
    "document": _document,
    "search_result": _search_result,
}
