import runpy
from pathlib import Path

DOCS = Path(__file__).parent.parent / "docs"


def test_api_reference_is_current():
    page = runpy.run_path(str(DOCS / "make_api.py"))["page"]()
    assert (DOCS / "api.md").read_text(encoding="utf-8") == page, "Run `make api`."
