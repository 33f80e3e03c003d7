import re
from pathlib import Path

import pytest

import jaxrl

ROOT = Path(__file__).parents[1]
PAGES = [ROOT / "README.md", *sorted((ROOT / "docs").glob("*.md"))]
EXAMPLE = re.compile(r"^```python\n(.*?)^```", re.DOTALL | re.MULTILINE)


@pytest.mark.parametrize(
    "page", [page for page in PAGES if EXAMPLE.search(page.read_text())], ids=lambda page: page.name
)
def test_the_examples_run(page, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    names = {"__name__": "__main__"}
    for example in EXAMPLE.findall(page.read_text()):
        exec(compile(example, page.name, "exec"), names)


def test_every_name_that_the_docs_use_is_reached_by_importing_jaxrl():
    used = {name for page in PAGES for name in re.findall(r"\bjaxrl\.(\w+)", page.read_text())}
    imported_by_path = {"checks", "errors", "gym", "learner", "runs", "settings", "types"}
    assert used - imported_by_path <= set(jaxrl.__all__)
    assert all(hasattr(jaxrl, name) for name in jaxrl.__all__)
