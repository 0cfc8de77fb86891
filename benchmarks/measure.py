"""One round of one contender, in a fresh process. Prints its figures as JSON."""

import asyncio
import contextlib
import json
import sys
import time

from common import mebibytes, median_time, stalls, timed
from contenders import CONTENDERS, say


async def interrupt_and_go_on(contender, key):
    async with contextlib.aclosing(contender.stream(key, "do:slow")) as stream:
        await anext(stream)
        began = time.perf_counter()
        if contender.interrupt:
            await contender.interrupt(key)
            async for _ in stream:
                pass
    assert (await say(contender, key, "do:hello")).endswith("bytes")
    return (time.perf_counter() - began) * 1000


async def measure(make):
    figures, contender = {}, make(tools=0)
    before = mebibytes()
    with stalls() as late:
        figures["cold"] = await timed(say(contender, "0"))
        figures["first"] = await median_time(lambda n: say(contender, f"a{n}"), 15, pause=0.1)
        figures["burst"] = await median_time(lambda n: say(contender, f"b{n}"), 15)
        figures["request"] = int((await say(contender, "last")).split()[0]) / 1000
    await asyncio.sleep(1)
    figures["memory"] = (mebibytes() - before) / 32
    figures["warm"] = await median_time(lambda n: say(contender, f"a{n % 8}"), 40, pause=0.02)
    with stalls() as later:
        waits = [await interrupt_and_go_on(contender, f"b{n}") for n in range(5)]
    figures["interrupt"] = sorted(waits)[2]
    figures["stall"] = max(late + later)
    began = time.process_time()
    assert len(await say(contender, "last", "do:chunks=1200")) == 1200 * 130
    figures["cpu"] = (time.process_time() - began) * 1000
    await contender.close()

    contender = make(tools=1)
    for key in "012":
        await say(contender, key)
    figures["tool"] = await median_time(lambda n: say(contender, str(n), "do:calls=10"), 3) / 10

    async def eight_at_once(key):
        assert await say(contender, key, "do:together=8") == "8 results"

    figures["eight"] = await median_time(lambda n: eight_at_once(str(n)), 3)
    await contender.close()
    return figures


print(json.dumps(asyncio.run(measure(CONTENDERS[sys.argv[1]]))))
