"""One turn, on any back end. `driver` begins and ends it, and `loop` is what comes between."""
