import pytest


@pytest.fixture(params=["responses", "chat"])
def backend(request):
    return request.param
