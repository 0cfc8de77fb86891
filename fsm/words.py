"""The agent's words in one turn: a retried reply either repeats its text, or takes it back."""


class Words:
    def __init__(self) -> None:
        self.said: list[str] = []
        self._reply_start = 0  # in `said`
        self._attempt: list[str] = []  # all that this attempt streamed, a repeat included
        self._to_repeat = ""  # what failed attempts said, while this one may yet be repeating it
        self._repeated = 0  # how much of that it has

    def hear(self, delta: str) -> tuple[str, str]:
        """Returns the text to take back, and then the text that is new."""
        self._attempt.append(delta)
        if not self._to_repeat:
            return "", delta
        expected = self._to_repeat[self._repeated : self._repeated + len(delta)]
        if not delta.startswith(expected):
            return self._start_over()
        self._repeated += len(expected)
        if self._repeated == len(self._to_repeat):
            self._to_repeat = ""
        return "", delta[len(expected) :]

    def fail_attempt(self) -> str:
        """Returns what the attempt had streamed."""
        partial, self._attempt = "".join(self._attempt), []
        self._to_repeat, self._repeated = "".join(self.said[self._reply_start :]), 0
        return partial

    def end_attempt(self) -> tuple[str, str]:
        """As `hear`, for an attempt that may have ended well before it had repeated everything."""
        return self._start_over() if self._to_repeat else ("", "")

    def withdraw(self) -> None:
        del self.said[self._reply_start :]

    def end_reply(self) -> None:
        self._reply_start, self._attempt = len(self.said), []

    def _start_over(self) -> tuple[str, str]:
        withdrawn, self._to_repeat = self._to_repeat, ""
        return withdrawn, "".join(self._attempt)
