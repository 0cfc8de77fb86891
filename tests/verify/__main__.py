import sys
import time
from concurrent.futures import ProcessPoolExecutor

from tests.verify import session_world, turn_world
from tests.verify.search import Coverage, Violation
from turnfsm.fsm.diagram import TABLES


def main():
    began, total = time.monotonic(), Coverage()
    with ProcessPoolExecutor() as pool:
        checks = {name: pool.submit(turn_world.check, name) for name in turn_world.SCENARIOS}
        checks["the session"] = pool.submit(session_world.check)
        for name, check in checks.items():
            print(f"{name:<68}", end="", flush=True)
            coverage = check.result()
            print(f"{coverage.states:>7} states {coverage.edges:>8} edges")
            total.add(coverage)
    for table in TABLES.values():
        total.require_all_of(table)
        print(f"{table.name}: {len(table.states)} states reached, {len(table.rows)} rows taken")
    seconds = time.monotonic() - began
    print(f"{total.states} states, {total.edges} edges, no violation, {seconds:.0f} s")


if __name__ == "__main__":
    try:
        main()
    except Violation as violation:
        sys.exit(f"\n{violation}")
