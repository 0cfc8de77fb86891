"""turnfsm beside its peers. Prints a Markdown table, and draws the chart."""

import statistics

import click
from common import figure, in_fresh_process, print_comparison
from contenders import CONTENDERS, PEERS

# Each with its target, as a ratio to the better peer.
MEASURES = {
    "first": ("A new session's first turn, ms", 2),
    "interrupt": ("Interrupt and a whole next turn, ms", 5),
    "cpu": ("Python CPU for 1,200 chunks, ms", 4),
    "memory": ("Memory a session, at 32, MiB", 2),
    "request": ('Request for "hi", kB', 20),
    "warm": ("A warm turn, ms", 1.5),
    "stall": ("Worst event-loop stall, ms", None),
    "burst": ("First turns back to back, ms", None),
    "tool": ("A tool round trip, ms", None),
    "eight": ("Eight calls of 100 ms in one reply, ms", 4),
    "cold": ("The executor's first turn, ms", None),
}


def draw(results, path):
    import matplotlib.pyplot as plt

    plt.rcParams.update({"svg.fonttype": "none", "svg.hashsalt": "turnfsm", "font.size": 9})
    names = ["turnfsm", *PEERS]
    chart, axes = plt.subplots(2, 3, figsize=(10, 3.4), sharey=True, layout="constrained")
    for axis, (key, (title, _)) in zip(axes.flat, MEASURES.items(), strict=False):
        values = [statistics.median(result[name][key] for result in results) for name in names]
        bars = axis.barh(names, values, color=["#0969da", "#afb8c1", "#afb8c1"])
        axis.bar_label(bars, list(map(figure, values)), padding=3)
        axis.set(title=title, xticks=[], xlim=(0, max(values) * 1.2), ylim=(2.5, -0.5))
        axis.spines[["top", "right", "bottom"]].set_visible(False)
    chart.savefig(path, metadata={"Date": None})


@click.command()
@click.option("--rounds", default=5)
@click.option("--only", multiple=True, type=click.Choice(list(CONTENDERS)))
@click.option("--chart", type=click.Path(), help="Where to draw the chart.")
def main(rounds, only, chart):
    names = only or list(CONTENDERS)
    results = [{n: in_fresh_process("measure.py", n) for n in names} for _ in range(rounds)]
    print_comparison(results, MEASURES, PEERS)
    if chart:
        draw(results, chart)


main()
