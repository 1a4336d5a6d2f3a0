import pytest

from mi_fast.models.endpoint import pacing
from tests.endpoint.fake_server import serving


@pytest.fixture
def server(monkeypatch):
    monkeypatch.delenv("OPENAI_API_KEY", raising=False)
    monkeypatch.setattr(pacing, "FIRST_BACKOFF_S", 0.001)
    with serving() as running:
        yield running


@pytest.fixture
def flags(server):
    return ("--model", "openai:some/model", "--endpoint", server.url)
