"""Mutation testing of fsm/ and the step-mapper: `python -m tests.mutation`. Too slow for CI.

mutmut names a module after its path, so it works on a copy that is laid out as the installed
package. It mutates only functions, so the tables' rows are left to `test_tables.py`.
"""

import argparse
import json
import re
import shutil
import subprocess
import sys
import tempfile
from pathlib import Path

ROOT = Path(__file__).parents[1]
TARGET = 0.95
SETTINGS = {
    "source_paths": ["turnfsm"],
    "only_mutate": ["turnfsm/fsm/*", "turnfsm/mapping/antigravity/mapper.py"],
    # Its output is compared with committed files, which would kill mutants for free.
    "do_not_mutate": ["turnfsm/fsm/diagram.py"],
    "pytest_add_cli_args_test_selection": [
        "tests/machines",
        "tests/mapping/test_mapper.py",
        "tests/traces/test_replay.py",
    ],
    "pytest_add_cli_args": [
        "--ignore=tests/machines/test_diagrams.py",
        "--ignore=tests/machines/test_source.py",  # it reads the source, and runs none of it
    ],
    "use_git_change_detection": False,
}


def lay_out(folder):
    no_caches = shutil.ignore_patterns("__pycache__")
    for package in ("fsm", "mapping", "executor"):
        shutil.copytree(ROOT / package, folder / "turnfsm" / package, ignore=no_caches)
    # A regular package wins over the installed one, which is a namespace.
    (folder / "turnfsm" / "__init__.py").touch()
    shutil.copytree(ROOT / "tests", folder / "tests", ignore=no_caches)
    settings = "".join(f"{key} = {json.dumps(value)}\n" for key, value in SETTINGS.items())
    project = (ROOT / "pyproject.toml").read_text()
    (folder / "pyproject.toml").write_text(f"{project}\n[tool.mutmut]\n{settings}")


def mutmut(folder, *arguments):
    command = [sys.executable, "-m", "mutmut", *arguments]
    done = subprocess.run(command, cwd=folder, capture_output=True, text=True)
    if done.returncode:
        sys.exit(f"mutmut {arguments[0]} failed:\n{done.stdout[-4000:]}{done.stderr}")
    return done.stdout


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--workers", default="1")
    workers = parser.parse_args().workers
    with tempfile.TemporaryDirectory() as name:
        folder = Path(name)
        lay_out(folder)
        print("Running mutmut. This takes a few minutes.", flush=True)
        mutmut(folder, "run", "--max-children", workers)
        lines = mutmut(folder, "results", "--all", "true").splitlines()
        verdicts = dict(line.strip().split(": ") for line in lines if "__mutmut_" in line)
        alive = [mutant for mutant, verdict in verdicts.items() if verdict != "killed"]
        for mutant in alive:
            diff = mutmut(folder, "show", mutant).splitlines()
            changed = [line for line in diff if re.match(r"[-+](?![-+])", line)]
            print(f"{mutant}: {verdicts[mutant]}", *changed, sep="\n")
    killed = len(verdicts) - len(alive)
    score = killed / len(verdicts)
    print(f"Killed {killed} of {len(verdicts)} mutants: {score:.1%} (the target is {TARGET:.0%}).")
    return score < TARGET


if __name__ == "__main__":
    sys.exit(main())
