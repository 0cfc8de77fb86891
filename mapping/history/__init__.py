"""What a log says, and what a turn's messages do to it. All of it is pure."""
