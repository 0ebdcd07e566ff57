"""The Python examples in the README and the manual run as they stand."""

import re
import subprocess
import sys

import pytest

from support import REPOSITORY

PAGES = [
    str(page.relative_to(REPOSITORY))
    for page in [REPOSITORY / "README.md", *sorted(REPOSITORY.glob("docs/*.md"))]
    if "```python\n" in page.read_text() and page.name not in ("lua.md", "remote.md")
]


@pytest.mark.parametrize("page", PAGES)
def test_the_examples_run(page, tmp_path, monkeypatch):
    examples = re.findall(r"(?ms)^```python\n(.*?)^```", (REPOSITORY / page).read_text())
    assert examples
    monkeypatch.chdir(tmp_path)
    subprocess.run([sys.executable, REPOSITORY / "examples/make_dataset.py", "data"], check=True)
    for example in examples:
        if "torch" in example:
            pytest.importorskip("torch")
        exec(compile(example, page, "exec"), {})


def test_every_link_leads_to_a_file():
    for page in [REPOSITORY / "README.md", *REPOSITORY.glob("docs/*.md")]:
        for target in re.findall(r"\]\((?!https:|#)([^)#]+)", page.read_text()):
            assert (page.parent / target).exists(), f"{page.name} links to {target}"
