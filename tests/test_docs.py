"""Every Python block in the manual runs, with one namespace for each page."""

import re
import subprocess
import sys
from pathlib import Path

import pytest

ROOT = Path(__file__).parents[1]
OPTIONAL = re.compile(r"\b(onnx|onnxruntime|jax|tensorflow|pygraphviz|mpi4py|numba)\b")


def source_of(page):
    return "\n".join(re.findall(r"^```python\n(.*?)^```", page.read_text(), re.M | re.S))


def pages():
    for page in [ROOT / "README.md", *sorted((ROOT / "docs").glob("*.md"))]:
        if source := source_of(page):
            marks = [pytest.mark.peers] if OPTIONAL.search(source) else []
            yield pytest.param(page, id=page.name, marks=marks)


@pytest.mark.parametrize("page", list(pages()))
def test_the_examples_on_a_page_run(page, tmp_path, monkeypatch):
    for package in set(OPTIONAL.findall(source_of(page))):
        pytest.importorskip(package)
    script = tmp_path / "page.py"
    script.write_text(source_of(page))
    for folder in "examples", "tests":
        (tmp_path / folder).symlink_to(ROOT / folder)
    monkeypatch.setenv("PYTHONPATH", str(ROOT / "src"))
    done = subprocess.run([sys.executable, script], cwd=tmp_path, capture_output=True, text=True)
    assert done.returncode == 0, done.stderr


def test_links_between_pages_lead_somewhere():
    for page in [*ROOT.glob("*.md"), *(ROOT / "docs").glob("*.md")]:
        for target in re.findall(r"\]\(([\w./-]+\.\w+)(?:#[\w-]+)?\)", page.read_text()):
            assert (page.parent / target).exists(), f"{page.name} links to {target}"
