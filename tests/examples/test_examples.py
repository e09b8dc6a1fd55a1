"""Runs what users read and copy. Any warning fails it."""

import os
import re
import subprocess
import sys
from pathlib import Path

import pytest

pytestmark = pytest.mark.slow

ROOT = Path(__file__).parents[2]
BLOCK = re.compile(r"^```python\n(.*?)^```$", re.M | re.S)
PAGES = [
    p for p in [ROOT / "README.md", *sorted(ROOT.glob("docs/*.md"))] if BLOCK.search(p.read_text())
]
SCRIPTS = sorted(ROOT.glob("models/*.py"))


def each(paths):
    return pytest.mark.parametrize("path", paths, ids=lambda path: path.name)


def run(script, folder):
    environment = os.environ | dict(MPLBACKEND="Agg")
    done = subprocess.run(
        [sys.executable, script], cwd=folder, env=environment, capture_output=True, text=True
    )
    assert done.returncode == 0, done.stderr
    assert "Warning" not in done.stderr
    return done.stdout


@each(PAGES)
def test_the_code_of_a_page_runs(path, tmp_path):
    (script := tmp_path / "page.py").write_text("\n".join(BLOCK.findall(path.read_text())))
    assert run(script, tmp_path)


@each(SCRIPTS)
def test_a_worked_model_prints_and_draws(path, tmp_path):
    assert re.search(r"estimate|elpd", run(path, tmp_path))
    assert list(tmp_path.glob("figures/*.png"))
    assert f"({path.name})" in (ROOT / "models" / "README.md").read_text()


@each(sorted(ROOT.glob("notebooks/*.ipynb")))
def test_a_notebook_runs_and_was_saved_with_its_outputs(path, tmp_path):
    import nbclient
    import nbformat

    def outputs(notebook):
        return [own for cell in notebook.cells for own in cell.get("outputs", ())]

    notebook = nbformat.read(path, as_version=4)
    saved = outputs(notebook)
    nbclient.execute(notebook, cwd=str(tmp_path))
    fresh = outputs(notebook)
    assert [own.text for own in saved + fresh if own.get("name") == "stderr"] == []
    figures = [sum("image/png" in own.get("data", ()) for own in run) for run in (saved, fresh)]
    assert figures[0] == figures[1] > 0
