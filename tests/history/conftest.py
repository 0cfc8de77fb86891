"""What the model is sent, on every back end and API."""

import pytest

from tests.history.sent import VARIANTS


@pytest.fixture(params=VARIANTS)
def backend(request):
    return request.param
