import base64

import pytest

from tests.support import PNG, assistant, image, next_request, turn, user

PDF = base64.b64encode(b"%PDF-1.4").decode()


def file(data, mime_type="text/plain", name="notes.txt"):
    url = f"data:{mime_type};base64,{base64.b64encode(data).decode()}"
    return {"type": "input_file", "filename": name, "file_data": url}


@pytest.mark.parametrize("seeded", [False, True])
async def test_images_pdfs_and_text_files_reach_the_model(executor, model, seeded):
    pdf = file(b"%PDF-1.4", "application/pdf", "a.pdf")
    content = [{"type": "input_text", "text": "look"}, image(), pdf, file("café".encode())]
    messages = [user(content), *[assistant("seen"), user("again")] * seeded]
    text = (await next_request(executor, model, messages)).text
    assert all(piece in text for piece in ("look", PNG, PDF, "café", "notes.txt"))


async def test_text_files_as_people_save_them(executor, model):
    blocks = [
        file("café".encode("utf-8-sig")),
        file("café".encode("utf-16")),
        file("café".encode("cp1252"), "text/csv;charset=windows-1252"),
        file("café".encode(), "application/octet-stream", "notes.md"),
        file("café".encode(), "application/vnd.ms-excel", "table.csv"),
        file("café;12 €".encode("cp1252"), "text/csv", "table.csv"),
        file("café;12 €".encode("cp1252"), "application/vnd.ms-excel", "table.csv"),
        {"type": "input_file", "file_data": "data: one, two\ncafé"},
    ]
    text = (await next_request(executor, model, [user(blocks)])).text
    assert text.count("\ncafé") == 8 and text.count("café;12 €") == 2


async def test_the_blocks_of_chat_and_anthropic_reach_the_model(executor, model):
    blocks = [
        {"type": "image_url", "image_url": {"url": image()["image_url"]}},
        {"type": "file", "file": {"file_data": PDF, "filename": "a.pdf"}},
        {"type": "image", "source": {"type": "base64", "media_type": "image/png", "data": PNG}},
        {
            "type": "document",
            "source": {"type": "base64", "media_type": "application/pdf", "data": PDF},
        },
    ]
    text = (await next_request(executor, model, [user(blocks)])).text
    assert (text.count(PNG), text.count(PDF)) == (2, 2)


async def test_audio_is_sent_where_the_api_takes_it(executor, model, backend):
    block = {"type": "input_audio", "input_audio": {"data": "UklGRg==", "format": "wav"}}
    events = await turn(executor, [user([block])])
    if backend == "responses":
        assert "audio/wav" in events.error.message and not model.requests
    elif backend == "chat":
        assert model.requests[0].history[0]["content"] == [block]
    else:
        inline = {"mimeType": "audio/wav", "data": "UklGRg=="}
        assert model.requests[0].history[0]["parts"] == [{"inlineData": inline}]


@pytest.mark.parametrize(
    ("block", "cause"),
    [
        (image("not base64!"), "base64"),
        (file(b""), "empty"),
        (file("Москва".encode("cp1251")), "UTF-8"),
        (file("cafe".encode("utf-16-le")), "NUL"),
        ({"type": "input_image"}, "empty"),
        ({"type": "input_audio"}, "input_audio"),
    ],
    ids=range(6),
)
async def test_what_cannot_be_sent_is_refused_not_dropped(executor, model, block, cause):
    error = (await turn(executor, [user([{"type": "text", "text": "look"}, block])])).error
    assert error.code == "invalid_request" and not model.requests
    assert cause in error.message and "messages[0].content[1]" in error.message
