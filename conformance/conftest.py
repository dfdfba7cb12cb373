"""Set-up shared by the conformance tests."""

import pytest

from conformance.install import PACKAGES, version
from conformance.sandbox import Sandbox

pytest.register_assert_rewrite("conformance.checks")


def pytest_terminal_summary(terminalreporter):
    for program, package in PACKAGES.items():
        terminalreporter.write_line(f"Checked {package} {version(program)}")


@pytest.fixture
def sandbox(tmp_path):
    return Sandbox(tmp_path)
