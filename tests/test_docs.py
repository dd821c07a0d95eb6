"""Runs the code in the README and the docs, and follows their links."""

import re
import sys
from pathlib import Path

import jax
import pytest

ROOT = Path(__file__).parent.parent
PAGES = sorted([*ROOT.glob("*.md"), *ROOT.glob("docs/*.md")])
OPTIONAL = {"torch", "triton"}


def code_of(page):
    return re.findall(r"^```python\n(.*?)^```", page.read_text(), re.DOTALL | re.MULTILINE)


@pytest.mark.skipif(sys.platform != "linux", reason="some pages compile CUDA")
@pytest.mark.parametrize(
    "page", [page for page in PAGES if code_of(page)], ids=lambda page: page.name
)
def test_code_runs(page, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    namespace = {"__name__": "__main__"}
    with jax.numpy_dtype_promotion("standard"), jax.numpy_rank_promotion("allow"):
        for index, block in enumerate(code_of(page)):
            path = tmp_path / f"block_{index}.py"  # Triton reads a function's source from its file.
            path.write_text(block)
            try:
                exec(compile(block, path, "exec"), namespace)
            except ModuleNotFoundError as error:
                if error.name in OPTIONAL:
                    pytest.skip(f"the rest of the page needs {error.name}")
                raise


def test_the_reference_is_current():
    pytest.importorskip("griffe")
    from docs.scripts import reference

    assert reference.PAGE.read_text() == reference.page(), "run docs/scripts/reference.py"


@pytest.mark.parametrize("page", PAGES, ids=lambda page: page.name)
def test_links_lead_somewhere(page):
    prose = re.sub(r"```.*?```|`[^`\n]*`", "", page.read_text(), flags=re.DOTALL)
    for path, anchor in re.findall(r"\]\((?!https?:)([^)#]*)#?([^)]*)\)", prose):
        target = page.parent / path if path else page
        assert target.exists(), path
        if anchor:
            headings = re.findall(r"^#+ (.*)", target.read_text(), re.MULTILINE)
            assert anchor in [re.sub(r"[^\w -]", "", h).lower().replace(" ", "-") for h in headings]
