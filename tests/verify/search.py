"""Breadth-first search, so that the first trace to a fault is a shortest one."""

from collections import defaultdict, deque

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
        unreached = set(table.states[1:]) - {destination for *_, destination in taken}
        require(not unreached, f"{table.name}: unreachable states {sorted(unreached)}")
        dead = {(source, row.trigger, row.destination) for source, row in table.rows} - taken
        require(not dead, f"{table.name}: dead rows {sorted(dead)}")


def explore(start, actions, take, goal):
    """`take(state, action)` gives a maker of the next state, its key, and whether it is a goal.

    Every state must have a way to a goal.
    """
    parents, sources, goals = {None: None}, defaultdict(set), set()
    queue, edges = deque([(None, start)]), 0

    def trace(key, *last):
        steps = list(last)
        while parents[key]:
            key, action = parents[key]
            steps.insert(0, action)
        return "".join(f"\n  {n}. {' '.join(map(str, step))}" for n, step in enumerate(steps, 1))

    while queue:
        key, state = queue.popleft()
        for action in actions(state):
            edges += 1
            try:
                keep, reached, is_goal = take(state, action)
            except Exception as error:
                raise Violation(f"{error}\nShortest trace:{trace(key, action)}") from error
            sources[reached].add(key)
            if reached not in parents:
                parents[reached] = (key, action)
                queue.append((reached, keep()))
                if is_goal:
                    goals.add(reached)

    safe, pending = set(goals), list(goals)
    while pending:
        fresh = sources[pending.pop()] - safe
        safe |= fresh
        pending += fresh
    for key in parents:
        require(key in safe, f"{goal} is out of reach after:{'' if key in safe else trace(key)}")
    return Coverage(len(parents), edges)
