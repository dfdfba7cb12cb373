import os
import threading

import pytest

import episodic_analysis as ea
from episodic_analysis.recording.capture import http
from episodic_analysis.recording.tools.requested import wrapped_names
from tests.recording.agents.server import Server

# The libraries read these when they are imported.
os.environ |= {
    "LANGSMITH_TRACING": "false",
    "LANGCHAIN_TRACING_V2": "false",
    "OPENAI_AGENTS_DISABLE_TRACING": "1",
    "LOGFIRE_SEND_TO_LOGFIRE": "false",
    "NO_PROXY": "127.0.0.1",
}


@pytest.fixture(scope="session")
def server():
    with Server() as server:
        yield server
        server.shutdown()


@pytest.fixture(autouse=True)
def instrumented(monkeypatch):
    """Other tests in this process run without `instrument`."""
    monkeypatch.setattr(http, "_recording", threading.Event())
    http.instrument()


@pytest.fixture(autouse=True)
def no_earlier_tools(monkeypatch):
    """Another test's wrapped tools can outlive it, until the garbage collector next runs."""
    monkeypatch.setattr(wrapped_names, "_wrappers", {})


@pytest.fixture
def recorder(tmp_path):
    recorder = ea.Recorder(tmp_path / "logs")
    yield recorder
    assert recorder.faults == 0
