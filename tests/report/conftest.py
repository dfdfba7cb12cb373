import pytest

from tests.report.test_report import report


@pytest.fixture(scope="package")
def sample_page(tmp_path_factory):
    folder = tmp_path_factory.mktemp("sample")
    report(folder)
    return folder / "r.html"
