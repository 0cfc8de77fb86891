"""The scripted model, in a process of its own. The latest `do:` in a request says what to play."""

import asyncio
import re

from turnfsm.executor.testing import Call, Pause, ScriptedModel

CHUNK = "0123456789abc" * 10


def reply(request):
    model.requests.clear()
    text = request.text
    *_, last = re.finditer(r"do:(\w+)=?(\d*)", f"do:hello {text}")
    order, count = last[1], int(last[2] or 0)
    results = f"do:hello {text}"[last.end() :].count("fetched")
    if order == "slow":
        return ["Well", Pause(1), ", the rest"]
    if order == "chunks":  # paced, or the harness would merge them
        return [piece for _ in range(count) for piece in (CHUNK, Pause(0.001))]
    if order == "calls" and results < count:
        size = re.findall(r"<size (\d+)>", f"<size 10> {text}")[-1]
        return Call("lookup", {"size": int(size)})
    if order == "together" and not results:
        return [Call("lookup", {"size": 10 + n, "wait": 0.1}, f"c{n}") for n in range(count)]
    if order == "together":
        return f"{results} results"
    if order == "check" and "Invalid" not in text:
        return Call("lookup", {"text": "a" * 26 + "!", "rows": [{"n": n} for n in range(count)]})
    if order == "views" and results < count:
        return Call("view_file", {"AbsolutePath": re.findall(r"<file (.+?)>", text)[-1]})
    if order == "recall" and not results:
        return Call("lookup", {"size": count})
    if order == "recall":
        return f"{text.count('do:recall')} prompts, {text.count('fetched')} results"
    if order == "result" and not results:
        return Call("lookup", {"size": count})
    return f"{request.headers['content-length']} bytes"


async def main():
    async with model:
        print(model.url, flush=True)
        await asyncio.Event().wait()


model = ScriptedModel(otherwise=reply, strict=False)
asyncio.run(main())
