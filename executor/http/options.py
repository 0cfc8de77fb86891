"""The settings of `create_app` that each turn needs."""

from attrs import frozen


@frozen
class ServerOptions:
    ask_approval: bool
    ask_policy: bool
    heartbeat: float
    idle_limit: float | None
    turn_limit: float | None
    send_limit: float | None
    verdict_limit: float | None
