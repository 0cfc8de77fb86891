"""The exhaustive check: `python -m tests.verify`. It runs the shipped machines and mapper."""
