"""turnfsm beside its peers. Prints a Markdown table, and draws the chart."""

import json
import statistics
import subprocess
import sys

import click
from common import HERE, figure, scripted_world, spread
from contenders import CONTENDERS

PEERS = ("Omnigent", "ag-ui-antigravity")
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
    "cold": ("The executor's first turn, ms", None),
}


def one_round(name):
    with scripted_world() as env:
        command = [sys.executable, HERE / "measure.py", name]
        done = subprocess.run(command, env=env, cwd=env["HOME"], capture_output=True, timeout=120)
    if done.returncode:
        raise click.ClickException(f"{name} failed:\n{done.stderr.decode()[-3000:]}")
    return json.loads(done.stdout.splitlines()[-1])


def draw(medians, path):
    import matplotlib.pyplot as plt

    plt.rcParams.update({"svg.fonttype": "none", "svg.hashsalt": "turnfsm", "font.size": 9})
    names = ["turnfsm", *PEERS]
    chart, axes = plt.subplots(2, 3, figsize=(10, 3.4), sharey=True, layout="constrained")
    for axis, (key, (title, _)) in zip(axes.flat, MEASURES.items(), strict=False):
        values = [medians[name][key] for name in names]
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
    results = [{name: one_round(name) for name in names} for _ in range(rounds)]
    samples = {n: {key: [r[n][key] for r in results] for key in MEASURES} for n in names}
    medians = {n: {key: statistics.median(samples[n][key]) for key in MEASURES} for n in names}
    print(f"| Measure | {' | '.join(names)} | Better peer ÷ ours | Target |")
    print("|---" * (len(names) + 3) + "|")
    for key, (title, target) in MEASURES.items():
        peers = [medians[name][key] for name in PEERS if name in names]
        ratio = figure(min(peers) / medians["turnfsm"][key]) if peers and "turnfsm" in names else ""
        cells = [title, *(spread(samples[name][key]) for name in names), ratio, str(target or "")]
        print(f"| {' | '.join(cells)} |")
    if chart:
        draw(medians, chart)


main()
