"""What a host can set."""

from collections.abc import Mapping, Sequence
from typing import Any

from attrs import Factory, field, frozen
from attrs.validators import ge, gt, instance_of, le, optional

_MONTH = 31 * 24 * 3600  # the harness counts milliseconds in 32 bits
_A_TIME: Any = [gt(0), le(_MONTH)]
_SECONDS: Any = optional(_A_TIME)
_COUNT: Any = [instance_of(int), gt(0)]
_COUNT_OR_NONE: Any = optional(_COUNT)
_RETRIES: Any = [instance_of(int), ge(0), le(1000)]
_MIB = 2**20


@frozen
class ExecutorConfig:
    """One turn's settings. A field that is set beats the same key in `extra`."""

    model: str | None = None
    extra: dict[str, Any] = Factory(dict)
    temperature: float | None = field(default=None, kw_only=True)
    top_p: float | None = field(default=None, kw_only=True)
    seed: int | None = field(default=None, kw_only=True)
    stop: str | Sequence[str] | None = field(default=None, kw_only=True)
    tool_choice: str | Mapping[str, Any] | None = field(default=None, kw_only=True)
    reasoning_effort: str | None = field(default=None, kw_only=True)
    max_tokens: int | None = field(default=None, kw_only=True)
    response_schema: Mapping[str, Any] | type | None = field(default=None, kw_only=True)
    service_tier: str | None = field(default=None, kw_only=True)
    extra_body: Mapping[str, Any] | None = field(default=None, kw_only=True)
    extra_headers: Mapping[str, str] | None = field(default=None, kw_only=True, repr=False)


@frozen(kw_only=True)
class Limits:
    """Times are in seconds and sizes in characters."""

    model_silence: float | None = field(default=300, validator=_SECONDS)
    tool: float | None = field(default=3600, validator=_SECONDS)
    turn: float | None = field(default=None, validator=_SECONDS)
    model_calls: int | None = field(default=200, validator=_COUNT_OR_NONE)
    tokens: int | None = field(default=None, validator=_COUNT_OR_NONE)
    output_retries: int = field(default=4, validator=_RETRIES)
    retries: int = field(default=4, validator=_RETRIES)
    first_backoff: float = field(default=2, validator=_A_TIME)  # doubles with each retry
    longest_retry_delay: float = field(default=90, validator=_A_TIME)  # that a provider may ask
    prompt_size: int = field(default=64 * _MIB, validator=_COUNT)
    tool_result_size: int = field(default=16 * _MIB, validator=_COUNT)
    idle_time: float | None = field(default=600, validator=_SECONDS)
    idle_sessions: int = field(default=64, validator=[instance_of(int), ge(0)])
