import pytest


@pytest.fixture(autouse=True)
def private_and_silent(monkeypatch, tmp_path_factory):
    monkeypatch.setenv("HOME", str(tmp_path_factory.mktemp("home")))
    monkeypatch.setenv("DO_NOT_TRACK", "1")
    monkeypatch.setenv("OMNIGENT_DISABLE_TELEMETRY", "1")
    monkeypatch.delenv("OMNIGENT_TELEMETRY_ENABLED", raising=False)
