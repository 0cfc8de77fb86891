"""Real limits on room and descriptors. The checks are in `hosts.py`, where the limits are."""

import pytest

from tests.store.support import host


@pytest.mark.parametrize(
    "scenario",
    [
        "with_a_full_disk",
        "with_no_room_to_begin_or_rewind",
        "with_room_for_small_batches",
        "with_few_descriptors",
    ],
)
async def test_a_host_is_told_and_loses_nothing(state, tmp_path, scenario):
    async with host(tmp_path, scenario, state) as process:
        assert await process.wait() == 0
    assert not list(state.rglob("corrupt-*"))
