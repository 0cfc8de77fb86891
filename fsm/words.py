"""The agent's words in one turn, without what a retried attempt repeats."""


class Words:
    __slots__ = ("_attempt", "_held", "_repeatable", "said")

    def __init__(self) -> None:
        self.said: list[str] = []
        self._attempt: list[str] = []  # all that this attempt streamed, a repeat included
        self._repeatable: list[str] = []  # what failed attempts streamed
        self._held: str | None = None  # the start of a retry, while it may yet be a repeat

    def hear(self, delta: str) -> str:
        """Returns the text that is now known to be new."""
        self._attempt.append(delta)
        if self._held is None:
            return delta
        held = self._held = self._held + delta
        if any(text != held and text.startswith(held) for text in self._repeatable):
            return ""
        return self._release()

    def fail_attempt(self) -> str:
        """Returns what the attempt had streamed."""
        partial = "".join(self._attempt)
        if partial and self._held is None:
            # The next attempt may start over from this one's beginning, or from an earlier one's.
            repeat = self._repeat_in(partial)
            added = partial.removeprefix(repeat)
            self._repeatable = [*(text + added for text in self._repeatable), partial]
        self._attempt = []
        self._held = ""
        return partial

    def end_reply(self) -> str:
        """Returns text that was held back, and proved to be no whole repeat."""
        rest = self._release()
        self._attempt = []
        self._repeatable = []
        return rest

    def _release(self) -> str:
        held, self._held = self._held or "", None
        return held.removeprefix(self._repeat_in(held))

    def _repeat_in(self, text: str) -> str:
        return next((earlier for earlier in self._repeatable if text.startswith(earlier)), "")
