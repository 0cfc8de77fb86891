"""The host's tools and approver, the same when a turn is recorded and when it is replayed."""

REFUSED_COMMAND = "echo refused"


def double(n: int):
    return 2 * n


def explode():
    raise RuntimeError("boom")


def echo(**args):
    return args


def approve(name, args):
    return args.get("CommandLine") != REFUSED_COMMAND


TOOLS = [double, explode, echo]
