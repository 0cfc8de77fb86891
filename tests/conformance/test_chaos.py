from tests import chaos


async def test_a_short_chaos_run(backend):
    tally, _ = await chaos.run(backend, turns=120, sessions=20, seed=1, rounds=2, stalls=False)
    assert tally["streams checked"] > 90
    for kind in ("calls success", "ended TurnCancelled", "CompactionComplete"):
        assert tally[kind], kind
