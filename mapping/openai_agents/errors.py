"""The errors of `openai` and `agents` to our codes."""

import agents
import openai

from turnfsm.fsm.events import ErrorCode
from turnfsm.fsm.turn import Failure
from turnfsm.mapping.errors import from_http, in_stream
from turnfsm.mapping.text import describe


def classify(error: Exception) -> Failure:
    match error:
        case Failure():
            return error
        case _ if isinstance(error.__cause__, Failure):  # our own, from a credential callback
            return error.__cause__
        case openai.APITimeoutError():
            return Failure(ErrorCode.TIMEOUT, describe(error))
        case openai.APIConnectionError():
            message = f"{describe(error.__cause__ or error)} ({error.request.url.host})"
            return Failure(ErrorCode.CONNECTION_ERROR, message)
        case openai.APIStatusError():
            return from_http(error.status_code, error.message)
        case openai.APIError():
            return in_stream(error.body or error.message)
        case agents.UserError():  # the SDK cannot put some item into this API's form
            return Failure(ErrorCode.INVALID_REQUEST, describe(error), rejected=True)
    return from_http(None, describe(error))
