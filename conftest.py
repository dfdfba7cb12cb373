"""Set-up shared by the tests, the doctests and the notebooks."""

import os
from pathlib import Path

import pytest
from hypothesis import HealthCheck, settings

import episodic_analysis as ea

settings.register_profile(
    "quick",
    derandomize=True,
    max_examples=25,
    deadline=None,
    database=None,
    suppress_health_check=list(HealthCheck),
)
settings.load_profile("quick")


@pytest.fixture(autouse=True, scope="session")
def _private_cache(tmp_path_factory, doctest_namespace):
    os.environ["EPISODIC_CACHE_DIR"] = str(tmp_path_factory.mktemp("cache"))
    doctest_namespace["ea"] = ea


@pytest.hookimpl(tryfirst=True)
def pytest_collection_modifyitems(items):
    for item in items:
        if "corpus" in getattr(item, "fixturenames", ()):
            item.add_marker("corpus")


@pytest.fixture(scope="session")
def corpus():
    """A folder of real logs, with their right totals in expected.json."""
    if not os.environ.get("EPISODIC_CORPUS"):
        pytest.skip("EPISODIC_CORPUS is not set")
    return Path(os.environ["EPISODIC_CORPUS"])
