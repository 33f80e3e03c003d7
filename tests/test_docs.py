import doctest
import inspect
import re
from pathlib import Path

import jax.numpy as jnp
import numpy as np
import pytest

import jaxrl

ROOT = Path(__file__).parents[1]
PAGES = [ROOT / "README.md", *sorted((ROOT / "docs").glob("*.md"))]
EXAMPLE = re.compile(r"^```python\n(.*?)^```", re.DOTALL | re.MULTILINE)


@pytest.mark.parametrize(
    "page",
    [
        pytest.param(page, id=page.name, marks=[pytest.mark.extended] * (page.stem != "README"))
        for page in PAGES
        if EXAMPLE.search(page.read_text())
    ],
)
def test_the_examples_run(page, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    names = {"__name__": "__main__"}
    for example in EXAMPLE.findall(page.read_text()):
        exec(compile(example, page.name, "exec"), names)


def test_every_name_that_the_docs_use_is_reached_by_importing_jaxrl():
    used = {name for page in PAGES for name in re.findall(r"\bjaxrl\.(\w+)", page.read_text())}
    imported_by_path = {
        "checks",
        "datasets",
        "errors",
        "gym",
        "learner",
        "runs",
        "settings",
        "types",
    }
    assert used - imported_by_path <= set(jaxrl.__all__)
    assert all(hasattr(jaxrl, name) for name in jaxrl.__all__)


def test_the_walk_through_quotes_the_code_as_it_is():
    page = (ROOT / "docs" / "update.md").read_text()
    excerpts = re.findall(r"^```py\n# (\S+)\n(.*?)^```", page, re.DOTALL | re.MULTILINE)
    assert len(excerpts) == page.count("```py")
    for path, excerpt in excerpts:
        source = map(str.strip, (ROOT / path).read_text().splitlines())
        for line in map(str.strip, excerpt.splitlines()):
            assert line in ("", "...") or line in source, "it is there, after the line before"


@pytest.mark.parametrize("name", jaxrl.agents.__all__)
def test_an_agents_help_describes_every_keyword(name):
    build = getattr(jaxrl.agents, name)
    for keyword in inspect.signature(build).parameters:
        assert re.search(rf"^    {keyword}: \S", inspect.getdoc(build), re.MULTILINE), keyword


@pytest.mark.parametrize("module", ["losses", "analysis", "distributions", "schedules"])
def test_each_formula_has_an_example_that_gives_what_it_says(module):
    module, runner = getattr(jaxrl, module), doctest.DocTestRunner()
    public = {name: getattr(module, name) for name in module.__all__}
    for name, function in public.items():
        if inspect.isfunction(inspect.unwrap(function)):
            names = {"jnp": jnp, "np": np, **public}
            test = doctest.DocTestParser().get_doctest(function.__doc__, names, name, None, 0)
            assert runner.run(test) == (0, len(test.examples)) != (0, 0), name
