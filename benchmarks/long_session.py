"""Long sessions and long turns, on Antigravity with a `state_dir`. Prints Markdown tables."""

import statistics
from functools import partial

import click
from common import figure, in_fresh_process, print_comparison, print_table, spread
from contenders import CONTENDERS, PEERS

TURNS, TIMED_TURNS = 60, 5
# Each with its target, as a ratio to the better peer.
MEASURES = {
    "wall": (
        f"The {TURNS}th tool turn (median of turns {TURNS - TIMED_TURNS + 1} to {TURNS}), ms",
        5,
    ),
    "disk": ("The most on disk after any turn until then, MB", 20),
}
# A conversation is replaced every 8 requests, so each window holds a whole number of such cycles.
AROUND_10TH, AROUND_300TH = range(3, 19), range(293, 309)
EARLY_CALLS, LATE_CALLS = range(9, 41), range(169, 201)
GROWTH = {
    "A tool turn": ("cost_of_turns", [], AROUND_10TH, AROUND_300TH, "at most 2"),
    "A host tool's call": ("cost_of_calls", ["lookup"], EARLY_CALLS, LATE_CALLS, "no climb"),
    "A `view_file` call": ("cost_of_calls", ["view_file"], EARLY_CALLS, LATE_CALLS, "no climb"),
}

run = partial(in_fresh_process, "measure_long.py")


def beside_the_peers(names, rounds, result_size):
    def one_round(name):
        turns = run("time_and_disk", TURNS, result_size, name)
        return {
            "wall": statistics.median(turn["wall"] for turn in turns[-TIMED_TURNS:]),
            "disk": max(turn["disk"] for turn in turns),
        }

    results = [{name: one_round(name) for name in names} for _ in range(rounds)]
    print_comparison(results, MEASURES, PEERS)


def means(results, window, *clocks):
    """For each round, the mean over the window of the sum of these clocks."""
    return [
        statistics.mean(sum(samples[number - 1][clock] for clock in clocks) for number in window)
        for samples in results
    ]


def early_against_late(rounds, result_size):
    rows = []
    for title, (kind, arguments, early, late, target) in GROWTH.items():
        results = [run(kind, late[-1], result_size, *arguments) for _ in range(rounds)]
        cpu = {window: means(results, window, "python", "harness") for window in (early, late)}
        ratio = spread([last / first for first, last in zip(cpu[early], cpu[late], strict=True)])
        for window, verdict in ((early, ["", ""]), (late, [ratio, target])):
            parts = (means(results, window, clock) for clock in ("wall", "python", "harness"))
            medians = (figure(statistics.median(part)) for part in parts)
            label = f"{title}, {window[0]} to {window[-1]}"
            rows.append([label, *medians, spread(cpu[window]), *verdict])
    costs = ["Wall, ms", "Python CPU, ms", "Harness CPU, ms", "Both, ms"]
    print_table(["Mean of", *costs, "Late ÷ early CPU", "Target"], rows)


@click.command()
@click.option("--rounds", default=3)
@click.option("--only", multiple=True, type=click.Choice(list(CONTENDERS)))
@click.option("--result-size", default=1000, help="Characters in each tool result.")
def main(rounds, only, result_size):
    print(f"Each tool result has {result_size:,} characters.\n")
    names = only or ["turnfsm", *PEERS]
    beside_the_peers(names, rounds, result_size)
    if "turnfsm" in names:
        early_against_late(rounds, result_size)


main()
