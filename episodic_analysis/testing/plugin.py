"""Golden runs in pytest. Every pytest start-up imports this, so it imports the rest on use."""

import shlex
from collections.abc import Callable, Collection, Iterator
from contextlib import AbstractContextManager, contextmanager
from os import PathLike
from typing import TYPE_CHECKING

import pytest

from episodic_analysis.exceptions import ReplayMismatch
from episodic_analysis.paths import local_path

if TYPE_CHECKING:
    from episodic_analysis.testing.golden import GoldenRun


def pytest_addoption(parser: pytest.Parser) -> None:
    group = parser.getgroup("episodic", "golden runs of an agent")
    group.addoption(
        "--golden-record", action="store_true", help="Run tools and models live, and record them."
    )
    group.addoption(
        "--golden-live-model",
        action="store_true",
        help="Run models live against the recorded tools, and check the actions and the output.",
    )


@pytest.fixture
def golden_run(
    request: pytest.FixtureRequest,
) -> Callable[..., AbstractContextManager["GoldenRun"]]:
    """`with golden_run(path) as run:` checks an agent against a recording next to the test."""
    from episodic_analysis.testing.golden import recorded, replayed

    option = request.config.getoption

    @contextmanager
    def opened(
        path: str | PathLike[str],
        ignore: Collection[str] = (),
        live_model: bool = False,
        *,
        safe: Collection[str] = (),
        match_prompt: bool | None = None,
    ) -> Iterator["GoldenRun"]:
        file = request.path.parent / local_path(path)
        test = request.config.cwd_relative_nodeid(request.node.nodeid)
        again = f"pytest --golden-record {shlex.quote(str(test))}"
        if option("golden_record"):
            chosen = recorded(file, ignore)
        elif file.exists():
            is_live = live_model or option("golden_live_model")
            chosen = replayed(file, ignore, safe, match_prompt, is_live)
        else:
            pytest.fail(f"{file} does not exist. To record it: {again}", pytrace=False)
        try:
            with chosen as run:
                yield run
        except ReplayMismatch as mismatch:
            text = f"{file.name}: {mismatch}\n\nIf the change is intended, record again: {again}"
            raise pytest.fail.Exception(text, pytrace=False) from None

    return opened
