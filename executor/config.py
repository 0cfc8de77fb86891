"""What a host can set."""

from typing import Any

from attrs import Factory, field, frozen
from attrs.validators import ge, gt, instance_of, le, optional

_MONTH = 31 * 24 * 3600  # the harness counts milliseconds in 32 bits
_A_TIME: Any = [gt(0), le(_MONTH)]
_SECONDS: Any = optional(_A_TIME)
_COUNT: Any = [instance_of(int), gt(0)]
_COUNT_OR_NONE: Any = optional(_COUNT)
_MIB = 2**20


@frozen
class ExecutorConfig:
    """One turn's settings."""

    model: str | None = None
    extra: dict[str, Any] = Factory(dict)


@frozen(kw_only=True)
class Limits:
    """Times are in seconds and sizes in characters."""

    model_silence: float | None = field(default=300, validator=_SECONDS)
    tool: float | None = field(default=3600, validator=_SECONDS)
    turn: float | None = field(default=None, validator=_SECONDS)
    model_calls: int | None = field(default=200, validator=_COUNT_OR_NONE)
    retries: int = field(default=4, validator=[instance_of(int), ge(0), le(1000)])
    first_backoff: float = field(default=2, validator=_A_TIME)  # doubles with each retry
    longest_retry_delay: float = field(default=90, validator=_A_TIME)  # that a provider may ask
    prompt_size: int = field(default=64 * _MIB, validator=_COUNT)
    tool_result_size: int = field(default=16 * _MIB, validator=_COUNT)
    idle_time: float | None = field(default=600, validator=_SECONDS)
    idle_sessions: int = field(default=64, validator=[instance_of(int), ge(0)])
