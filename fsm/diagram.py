"""Pictures and review tables, drawn from the live tables."""

from collections import defaultdict
from collections.abc import Iterable
from typing import Any

from graphviz import Digraph

from turnfsm.fsm.session import SESSION
from turnfsm.fsm.table import Row, Table, Transition, each
from turnfsm.fsm.tool_call import OPEN, TOOL_CALL
from turnfsm.fsm.turn import LIVE, TURN

TABLES: dict[str, Table[Any, Any]] = {"turn": TURN, "tool_call": TOOL_CALL, "session": SESSION}

_INK, _SIDE, _TAKEN = "#1f2328", "#6e7781", "#d1242f"
_FILLS = {"cancelled": "#fff1c2", "errored": "#ffd8d3"}
_MAIN_FILL, _ENDING_FILL = "#ddf4ff", "#c9f2d4"
# A row that leaves all of these states is drawn once, from a box around them.
_BOXES: dict[str, tuple[str, ...]] = {"turn": LIVE, "tool_call": OPEN}


def draw(machine: str, path: Iterable[Transition] = ()) -> Digraph:
    """Draws "turn", "tool_call" or "session". The moves in `path` are highlighted."""
    table = TABLES[machine]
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
    boxed = set(_BOXES.get(machine, ()))
    visited = {state for source, _, destination in taken for state in (source, destination)}
    box = Digraph(
        "cluster_any", graph_attr={"style": "rounded,dashed", "color": _SIDE, "margin": "18"}
    )
    for state in table.states:
        _add_state(box if state in boxed else graph, table, state, state in visited)
    graph.subgraph(box)

    edges: dict[tuple[str, str, bool, bool], list[str]] = defaultdict(list)
    for source, row in table.rows:
        was_taken = (source, row.trigger, row.destination) in taken
        from_box = source in boxed and boxed <= set(each(row.sources))
        if from_box:
            source = next(state for state in reversed(table.main_path) if state in boxed)
            was_taken = any((s, row.trigger, row.destination) in taken for s in boxed)
        labels = edges[source, row.destination, from_box, was_taken]
        if _label(row) not in labels:
            labels.append(_label(row))

    main_edges = set(zip(table.main_path, table.main_path[1:], strict=False))
    for (source, destination, from_box, was_taken), labels in edges.items():
        main = (source, destination) in main_edges and not from_box
        color = _TAKEN if was_taken else _INK if main else _SIDE
        graph.edge(
            source,
            destination,
            label="".join(f"  {label}  \\l" for label in labels),
            color=color,
            fontcolor=color,
            penwidth="2.4" if main or was_taken else "1",
            weight="20" if main else "1",
            ltail=box.name if from_box else None,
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
