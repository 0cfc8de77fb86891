"""Every test in this folder runs on every back end."""

import pytest

from tests.support import BACKENDS


@pytest.fixture(params=BACKENDS)
def backend(request):
    return request.param
