from tests import chaos


async def test_a_short_chaos_run(backend):
    tally, _ = await chaos.run(backend, turns=160, sessions=20, seed=1, rounds=2)
    assert (
        tally["streams checked"] > 120 and tally["calls success"] and tally["ended TurnCancelled"]
    )
