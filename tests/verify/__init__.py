"""The exhaustive check, `python -m tests.verify`, of the shipped machines, mapper and fold."""
