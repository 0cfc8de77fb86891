"""Breadth-first search, so that the first trace to a fault is a shortest one."""

from collections import defaultdict, deque
from typing import Any, NamedTuple

from attrs import Factory, define


class Violation(AssertionError):
    pass


def require(condition, fault):
    if not condition:
        raise Violation(fault)


@define
class Coverage:
    states: int = 0
    edges: int = 0
    moves: set = Factory(set)  # (machine, source, trigger, destination)

    def add(self, other):
        self.states += other.states
        self.edges += other.edges
        self.moves |= other.moves

    def require_all_of(self, table):
        taken = {move[1:] for move in self.moves if move[0] == table.name}
        reached = {table.main_path[0], *(destination for *_, destination in taken)}
        unreached = sorted(map(str, set(table.states) - reached))
        require(not unreached, f"{table.name}: unreachable states {unreached}")
        rows = {(source, row.trigger, row.destination) for source, row in table.rows}
        dead = sorted(" ".join(row) for row in rows - taken)
        require(not dead, f"{table.name}: dead rows {dead}")


class Reached(NamedTuple):
    key: Any  # equal keys must have equal futures
    state: Any
    is_goal: bool = False
    is_rescue: bool = False  # the way to a goal may not count on this action


def explore(start, actions, take, goal):
    """`take(state, action)` gives what is `Reached`, or None if that needs no more exploring.

    Every state must have a way to a goal.
    """
    numbers, parents, sources, goals = {}, [None], defaultdict(set), set()
    queue, edges = deque([(0, start)]), 0

    def trace(number, *last):
        steps = list(last)
        while number:
            number, action = parents[number]
            steps.insert(0, action)
        return "".join(f"\n  {n}. {' '.join(map(str, step))}" for n, step in enumerate(steps, 1))

    while queue:
        source, state = queue.popleft()
        for action in actions(state):
            edges += 1
            try:
                reached = take(state, action)
            except Exception as error:
                raise Violation(f"{error}\nShortest trace:{trace(source, action)}") from error
            if reached is None:
                continue
            number = numbers.setdefault(reached.key, len(parents))
            if not reached.is_rescue:
                sources[number].add(source)
            if number == len(parents):
                parents.append((source, action))
                queue.append((number, reached.state))
                if reached.is_goal:
                    goals.add(number)

    safe, pending = set(goals), list(goals)
    while pending:
        fresh = sources[pending.pop()] - safe
        safe |= fresh
        pending += fresh
    if stuck := set(range(len(parents))) - safe:
        raise Violation(f"{goal} is out of reach after:{trace(min(stuck))}")
    return Coverage(len(parents), edges)
