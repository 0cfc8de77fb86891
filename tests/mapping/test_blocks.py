"""What a block or a file is read as."""

import base64

import pytest

from tests.support import PNG, user
from turnfsm.fsm import Failure
from turnfsm.fsm.messages import Attachment
from turnfsm.mapping.messages import block_of, file_part, parse_block, parse_messages

EXCEL = "application/vnd.ms-excel"
WORKBOOK = b"\xd0\xcf\x11\xe0\xa1\xb1\x1a\xe1" + bytes(16) + b">\0\3\0\xfe\xff\t\0Sheet1"
PNG_URL = f"data:image/png;base64,{PNG}"
PHOTO = Attachment("image/png", PNG)


def encoded(data):
    return base64.b64encode(data).decode()


PDF = encoded(b"%PDF-1.4")


def sourced(kind, source_type, title=None, **source):
    return {"type": kind, "source": {"type": source_type, **source}, "title": title}


def chat_file(**file):
    return {"type": "file", "file": file}


@pytest.mark.parametrize(
    ("block", "part"),
    [
        ({"type": "image_url", "image_url": {"url": PNG_URL, "detail": None}}, PHOTO),
        ({"type": "image_url", "image_url": PNG_URL}, PHOTO),
        (
            {"type": "image_url", "image_url": {"url": "https://a/b", "detail": "low"}},
            Attachment("image/*", url="https://a/b", detail="low"),
        ),
        ({"type": "input_image", "image_url": PNG_URL, "file_id": None}, PHOTO),
        (
            chat_file(file_data=f"data:application/pdf;base64,{PDF}", filename="a.pdf"),
            Attachment("application/pdf", PDF, name="a.pdf"),
        ),
        (chat_file(file_data=PDF), Attachment("application/pdf", PDF)),
        (chat_file(file_data=encoded(b"1;\xe9"), filename="a.csv"), "Attached file 'a.csv':\n1;é"),
        (chat_file(file_id="file-1"), Attachment("application/*", file_id="file-1")),
        ({"type": "input_file", "file_data": "abcd"}, "abcd"),
        ({"type": "input_file", "file_data": "data:text/csv,caf%E9"}, "café"),
        (
            {"type": "input_audio", "input_audio": {"data": "AAAA", "format": "wav"}},
            Attachment("audio/wav", "AAAA"),
        ),
        (sourced("image", "base64", media_type="image/png", data=PNG), PHOTO),
        (sourced("image", "url", url="https://a/b"), Attachment("image/*", url="https://a/b")),
        (
            sourced("document", "base64", "Plan", media_type="application/pdf", data=PDF),
            Attachment("application/pdf", PDF, name="Plan"),
        ),
        (sourced("document", "url", url="http://a"), Attachment("application/*", url="http://a")),
        (sourced("document", "text", "Plan", data="go"), "Attached file 'Plan':\ngo"),
        (sourced("document", "content", "Plan", content="go"), "Attached file 'Plan':\ngo"),
        (
            {"type": "search_result", "title": "T", "source": "S", "content": [block_of("go")]},
            "T (S):\ngo",
        ),
    ],
)
def test_a_block(block, part):
    assert parse_block(block, "here") == part
    assert parse_block(block_of(part), "here") == part


def test_a_document_keeps_its_context_and_its_images():
    photo = sourced("image", "base64", media_type="image/png", data=PNG)
    document = sourced("document", "content", content=[{"type": "text", "text": "go"}, photo])
    (message,) = parse_messages(user([document | {"context": "a draft"}]), 1000)
    assert message.parts == ("a draft", "go", PHOTO)


@pytest.mark.parametrize(
    ("block", "cause"),
    [
        ({"type": "video"}, "'video' cannot be sent"),
        ({"type": "text", "text": None}, "text must be a string"),
        ({"type": "image_url"}, "image_url must be a dict"),
        ({"type": "image_url", "image_url": {}}, "empty"),
        (chat_file(file_data="plain words!"), "base64"),
        ({"type": "input_audio", "input_audio": {"data": "AAAA"}}, "format"),
        (sourced("image", "base64", data=PNG), "media_type"),
        (sourced("image", "file", file_id="file_1"), "only Anthropic"),
        (sourced("image", "url"), "empty"),
        (sourced("document", "content", content=[{"type": "document"}]), "must be of type"),
    ],
)
def test_a_block_that_cannot_be_sent(block, cause):
    with pytest.raises(Failure, match=f"^here.*{cause}"):
        parse_block(block, "here")


@pytest.mark.parametrize("mime_type", ["text/csv", EXCEL, "application/octet-stream", ""])
@pytest.mark.parametrize("encoding", ["cp1252", "utf-8", "utf-8-sig", "utf-16", "utf-32"])
def test_a_csv_as_excel_saves_it(mime_type, encoding):
    for table in [
        *("café;12 €", "€", "£5,£6,£7", "Größe;Maß\r\nÄ;Ö\r\n", "São João;ação", "°C\t±\t½"),
        *("naïve “quoted” œuvre™ ………………", "# coding: latin-1\né", "a,b\r\n" * 10_000 + "é"),
    ]:
        part = file_part(table.encode(encoding), mime_type, "a.csv")
        assert part == f"Attached file 'a.csv':\n{table}"


@pytest.mark.parametrize(
    ("data", "charset", "expected"),
    [
        ("Ã©╔╦╗\x1b[0m\x01".encode(), "", "Ã©╔╦╗\x1b[0m\x01"),
        ("Москва".encode(), "", "Москва"),
        ("\ufeffcafé".encode("utf-16-be"), "", "café"),
        ("Łódź".encode("cp1250"), "windows-1250", "Łódź"),
        ("Ã©".encode("cp1252"), '"windows-1252"', "Ã©"),
        ("café".encode("utf-16-le"), "UTF-16LE", "café"),
        ("café".encode("utf-16"), "utf-8", "café"),
        ("café".encode("utf-8-sig"), "windows-1252", "café"),
        ("".encode("utf-8-sig"), "", ""),
    ],
)
def test_a_mark_then_a_stated_charset_then_utf_8(data, charset, expected):
    assert file_part(data, f"text/csv; charset={charset}", "") == expected


@pytest.mark.parametrize(
    ("data", "mime_type", "cause"),
    [
        ("Иван;Москва".encode("cp1251"), "text/csv", "not UTF-8, UTF-16 or Western"),
        ("Иван;Москва".encode("cp1251"), EXCEL, "state its charset"),
        ("名前,住所、東京".encode("cp932"), "text/csv", "state its charset"),
        ("café".encode("cp1252"), "text/csv;charset=utf-8", "'utf-8' codec"),
        (b"cafe", "text/csv;charset=klingon", "klingon"),
        ("cafe".encode("utf-16-le"), "text/csv", "NUL"),
        (WORKBOOK, "text/csv", "cannot be read as text"),
        (b"", "text/csv", "empty"),
    ],
)
def test_text_is_not_misread(data, mime_type, cause):
    with pytest.raises(Failure, match=f"a.csv.*{cause}"):
        file_part(data, mime_type, "a.csv")


@pytest.mark.parametrize(
    ("data", "mime_type"),
    [(WORKBOOK, EXCEL), (b"\x1f\x8b\x08\xe9", "application/gzip"), (b"%PDF", "application/pdf")],
)
def test_a_binary_file_stays_binary(data, mime_type):
    assert file_part(data, mime_type, "a.xls") == Attachment(mime_type, encoded(data), name="a.xls")
