"""Pictures and review tables, drawn from the live tables."""

from collections import defaultdict
from collections.abc import Iterable, Sequence
from itertools import pairwise
from textwrap import wrap
from typing import Any, NamedTuple

from graphviz import Digraph

from turnfsm.fsm.session import SESSION
from turnfsm.fsm.table import Row, Table, Transition, each
from turnfsm.fsm.tool_call import HALF_SEEN, OPEN, TOOL_CALL, CallState
from turnfsm.fsm.turn import ENDINGS, LIVE, TURN, TurnState

TABLES: dict[str, Table[Any, Any]] = {"turn": TURN, "tool_call": TOOL_CALL, "session": SESSION}

_INK, _SIDE, _TAKEN = "#1f2328", "#6e7781", "#d1242f"
_FILLS = {"cancelled": "#fff1c2", "errored": "#ffd8d3"}
_MAIN_FILL, _ENDING_FILL = "#ddf4ff", "#c9f2d4"
_MANY = 3


class _Layout(NamedTuple):
    box: Sequence[str] = ()  # states with a dashed line around them
    lowest: str = ""  # the one of them below which the box's own edges start
    levels: Sequence[Sequence[str]] = ()  # states that stand side by side
    bold: Sequence[tuple[str, str]] = ()  # edges that matter as much as the main path


class _Edge(NamedTuple):
    source: str
    destination: str
    from_box: bool
    was_taken: bool


_LAYOUTS = {
    "turn": _Layout(
        LIVE, TurnState.STREAMING, levels=[ENDINGS, (TurnState.IDLE, TurnState.COMPACTING)]
    ),
    "tool_call": _Layout(
        OPEN,
        CallState.HOOK_SEEN,
        bold=[
            *((CallState.RUNNING, state) for state in HALF_SEEN),
            *((state, CallState.COMPLETED) for state in HALF_SEEN),
        ],
    ),
    "session": _Layout(),
}


def draw(machine: str, path: Iterable[Transition] = ()) -> Digraph:
    """Draws "turn", "tool_call" or "session". The moves in `path` are highlighted."""
    table, layout = TABLES[machine], _LAYOUTS[machine]
    taken = {(m.source, m.trigger, m.destination) for m in path if m.machine == machine}
    font = {"fontname": "Helvetica"}
    graph: Digraph = Digraph(
        machine,
        graph_attr={
            "compound": "true",
            "newrank": "true",
            "nodesep": "0.55",
            "ranksep": "0.45",
            "pad": "0.2",
        },
        node_attr={**font, "shape": "box", "style": "rounded,filled", "fontsize": "14"},
        edge_attr={**font, "fontsize": "11"},
    )
    visited = {state for source, _, destination in taken for state in (source, destination)}
    box = Digraph(
        "cluster_any", graph_attr={"style": "rounded,dashed", "color": _SIDE, "margin": "18"}
    )
    for state in table.states:
        _add_state(box if state in layout.box else graph, table, state, state in visited)
    graph.subgraph(box)
    for level in layout.levels:
        graph.subgraph(Digraph(graph_attr={"rank": "same"}, body=[f"\t{s}\n" for s in level]))

    main_edges = set(pairwise(table.main_path))
    for edge, labels in _edges(table, layout, taken).items():
        ends = (edge.source, edge.destination)
        main = ends in main_edges and not edge.from_box
        bold = main or (ends in layout.bold and not edge.from_box)
        color = _TAKEN if edge.was_taken else _INK if bold else _SIDE
        graph.edge(
            *ends,
            label="".join(f"  {label}  \\l" for label in labels),
            color=color,
            fontcolor=color,
            penwidth="2.4" if bold or edge.was_taken else "1",
            weight="20" if main else "1",
            ltail=box.name if edge.from_box else None,
        )
    return graph


def review_table(machine: str) -> str:
    """Every (state, trigger) pair of a machine, as a Markdown table."""
    table = TABLES[machine]
    lines = [
        f"# The {machine} machine",
        "",
        "Written by `turnfsm diagram`. A cell gives `[guard] destination / emitted event`.",
        "",
        f"| trigger | {' | '.join(table.states)} |",
        "|---" * (len(table.states) + 1) + "|",
    ]
    for trigger in table.triggers:
        cells = " | ".join(_cell(table, state, trigger) for state in table.states)
        lines.append(f"| `{trigger}` | {cells} |")
    return "\n".join(lines) + "\n"


def _edges(
    table: Table[Any, Any], layout: _Layout, taken: set[tuple[str, str, str]]
) -> dict[_Edge, list[str]]:
    """A row that leaves many of the boxed states is drawn once, from the box."""
    edges: dict[_Edge, list[str]] = defaultdict(list)
    main_edges = set(pairwise(table.main_path))
    for source, row in table.rows:
        label, sources = _label(row), [source]
        boxed = [state for state in each(row.sources) if state in layout.box]
        is_everywhere = len(boxed) == len(layout.box)
        if not is_everywhere:
            boxed = [state for state in boxed if (state, row.destination) not in main_edges]
        if from_box := source in boxed and len(boxed) >= _MANY:
            label += "" if is_everywhere else f"\\l    from {', '.join(boxed)}"
            source, sources = layout.lowest, boxed
        was_taken = any((state, row.trigger, row.destination) in taken for state in sources)
        labels = edges[_Edge(source, row.destination, from_box, was_taken)]
        if label not in labels:
            labels.append(label)
    return {edge: _in_few_lines(labels) for edge, labels in edges.items()}


def _in_few_lines(labels: list[str]) -> list[str]:
    """Bare triggers share a line."""
    bare = ", ".join(label for label in labels if label.isidentifier())
    return [*(label for label in labels if not label.isidentifier()), *wrap(bare, width=28)]


def _add_state(graph: Digraph, table: Table[Any, Any], state: str, visited: bool) -> None:
    ending, main = state in table.endings, state in table.main_path
    graph.node(
        state,
        fillcolor=_FILLS.get(state, _ENDING_FILL) if ending else _MAIN_FILL if main else "white",
        peripheries="2" if ending else "1",
        color=_TAKEN if visited else _INK,
        group="main" if main else None,
    )


def _label(row: Row[Any, Any]) -> str:
    return f"{row.trigger}" + (f" [{row.guard.__name__}]" if row.guard else "") + _emitted(row)


def _emitted(row: Row[Any, Any]) -> str:
    return f" / {row.emits.__name__}" if row.emits else ""


def _cell(table: Table[Any, Any], state: str, trigger: str) -> str:
    moves = [
        (f"[{row.guard.__name__}] " if row.guard else "") + f"**{row.destination}**{_emitted(row)}"
        for source, row in table.rows
        if (source, row.trigger) == (state, trigger)
    ]
    return "<br>".join(moves) or ("ignored" if (state, trigger) in table.ignored else "illegal")
