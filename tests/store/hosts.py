"""Hosts that need a process of their own, to be killed or to live under a limit."""

import asyncio
import contextlib
import os
import resource
import sys
import threading
from pathlib import Path

from tests.store.support import say, store_in, texts
from tests.support import build, in_order, next_request, turn
from turnfsm.executor.testing import Call, ScriptedModel
from turnfsm.fsm import TextChunk, ToolCallComplete
from turnfsm.fsm.causes import Failure


async def stuck_in_a_tool(backend, url, state):
    completed, started = asyncio.Event(), asyncio.Event()

    async def quick():
        return "<quick result>"

    async def slow():
        started.set()
        await asyncio.Event().wait()

    async def queued():
        raise AssertionError

    async def approve(name, args):
        return name != "queued" or await asyncio.Event().wait()

    async def note(event):
        if isinstance(event, ToolCallComplete):
            completed.set()

    executor = build(backend, url, state_dir=state, approver=approve)
    await turn(executor, "<first>")
    running = asyncio.create_task(turn(executor, "<second>", [quick, slow, queued], each=note))
    await asyncio.gather(completed.wait(), started.wait())
    print("stuck", flush=True)
    await running


async def starting_together(root, key):
    """Each line of input names a new `state_dir`."""
    print("ready", flush=True)
    for name in sys.stdin:
        async with store_in(Path(root, name.strip())) as store:
            await say(await store.hold(key), key)
        print("done", flush=True)


async def with_a_full_disk(root):
    for moment in ("before the prompt", "before the start", "after the tool", "at the ending"):
        for restart in (False, True):
            async with ScriptedModel() as model:
                try:
                    await _one_turn_without_room(model, Path(root), moment, restart)
                except AssertionError as error:
                    error.add_note(f"{moment}, {restart=}")
                    raise


async def _one_turn_without_room(model, state, moment, restart):
    key, ran = f"{moment}, {restart}", []

    def fill_disk_if(now):
        if now == moment:
            _set_limit(resource.RLIMIT_FSIZE, 0)

    async def approve(name, args):
        fill_disk_if("before the start")
        return True

    async def pay():
        ran.append("pay")
        fill_disk_if("after the tool")
        return "<receipt>"

    def at_completion(move):
        if move.machine == "turn" and move.destination == "complete":
            fill_disk_if("at the ending")

    options = {"state_dir": state, "approver": approve}
    async with build("antigravity", model.url, on_transition=at_completion, **options) as executor:
        moment, chosen = None, moment
        await next_request(executor, model, "<first>", session_id=key)
        moment = chosen
        model.add(Call("pay"), "<paid>", Call("pay"))
        with _limit_restored(resource.RLIMIT_FSIZE):
            fill_disk_if("before the prompt")
            events = await turn(executor, "<second>", [pay], session_id=key)
        moment = None
        assert events.error.code == "backend_unavailable" and "disk" in events.error.message
        assert len(ran) == (chosen in ("after the tool", "at the ending"))
        assert bool(events.of(TextChunk)) <= (chosen == "at the ending")
        if restart:
            await executor.close_session(key)
        text = (await next_request(executor, model, session_id=key)).text
        outcome = ["<receipt>"] if ran else ["never ran"] if chosen == "before the start" else []
        assert in_order(text, "<first>", "<second>", *outcome, "the next prompt"), text
        held = await executor.history(key)
        await executor.close_session(key)
        assert await executor.history(key) == held


async def with_no_room_to_begin_or_rewind(state):
    async with ScriptedModel() as model, build("antigravity", model.url, state_dir=state) as host:
        with _limit_restored(resource.RLIMIT_FSIZE):
            _set_limit(resource.RLIMIT_FSIZE, 5000)
            assert (await turn(host, "<lost>")).error.code == "backend_unavailable"
        await next_request(host, model, "<first>")
        for change in (host.rewind_session("s", 0), host.fork_session("s", "fork")):
            with _limit_restored(resource.RLIMIT_FSIZE), contextlib.suppress(Failure):
                _set_limit(resource.RLIMIT_FSIZE, 0)
                await change
                raise AssertionError("It reported success.")
        assert "<first>" in (await next_request(host, model)).text
        assert [session.key for session in await host.list_sessions()] == ["s"]


async def with_room_for_small_batches(state):
    async with store_in(Path(state)) as store:
        logs = {key: await store.hold(key) for key in ("a", "large", "b")}
        with _limit_restored(resource.RLIMIT_FSIZE):
            _set_limit(resource.RLIMIT_FSIZE, 2**20)
            busy = threading.Event()
            store._thread.submit(busy.wait)  # so that the three make one group
            writes = [say(log, key * (2**20 if key == "large" else 1)) for key, log in logs.items()]
            outcomes = asyncio.gather(*writes, return_exceptions=True)
            await asyncio.sleep(0)
            assert len(store._queued) == 3
            busy.set()
            assert [type(outcome) for outcome in await outcomes] == [
                type(None),
                Failure,
                type(None),
            ]
        await logs["large"].commit()
        assert [await texts(store, key) for key in logs] == [["a"], ["large" * 2**20], ["b"]]


async def with_few_descriptors(state):
    async with ScriptedModel() as model:
        async with build("antigravity", model.url, state_dir=state) as executor:
            await next_request(executor, model, "<first>")
        errors = []
        for spare in range(5):
            async with build("antigravity", model.url, state_dir=state) as executor:
                with _only_so_many_descriptors(spare):
                    errors.append((await turn(executor, "<no room>")).error)
                assert "<first>" in (await next_request(executor, model)).text
        for error in errors:
            assert error.code == "backend_unavailable", error
            assert "Too many open files" in error.message and "corrupt" not in error.message, error


def _set_limit(kind, soft):
    resource.setrlimit(kind, (soft, resource.getrlimit(kind)[1]))


@contextlib.contextmanager
def _limit_restored(kind):
    before = resource.getrlimit(kind)
    try:
        yield
    finally:
        resource.setrlimit(kind, before)


@contextlib.contextmanager
def _only_so_many_descriptors(spare):
    taken = []
    with _limit_restored(resource.RLIMIT_NOFILE):
        _set_limit(resource.RLIMIT_NOFILE, 128)
        with contextlib.suppress(OSError):
            while True:
                taken.append(os.open(os.devnull, os.O_RDONLY))
        for _ in range(spare):
            os.close(taken.pop())
        try:
            yield
        finally:
            for descriptor in taken:
                os.close(descriptor)


if __name__ == "__main__":
    asyncio.run(globals()[sys.argv[1]](*sys.argv[2:]))
