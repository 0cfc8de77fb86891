"""Why a turn stops early."""

from attrs import frozen

from turnfsm.fsm.events import ErrorCode


class Failure(Exception):
    """Why a turn, or a call on a session, cannot go on."""

    def __init__(
        self,
        code: ErrorCode,
        message: str,
        *,
        rejected: bool = False,
        retry_after: float | None = None,
    ) -> None:
        super().__init__(message)
        self.code = code
        self.rejected = rejected  # the provider refused the content, and would do so again
        self.retry_after = retry_after  # the seconds that the provider asks us to wait


@frozen
class Cancel:
    reason: str = "user_cancelled"


Cause = Cancel | Failure
