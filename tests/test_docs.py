"""Tests of the manual: its examples run, its generated pages are current, and its site is self-contained.

Each page's `python` and `sh` blocks run in order, in an empty folder.
A page's Python blocks share their variables, and its shell blocks only their files. A block that cannot run
here, such as a command for a cluster, is fenced as `console` or `text`.
"""

import json
import os
import re
import subprocess
import sys
import textwrap
from concurrent.futures import ProcessPoolExecutor
from multiprocessing import get_context
from pathlib import Path

import pytest

from docs import generate
from tests.conftest import ROOT

RUN_ELSEWHERE = {"docs/guides/allreduce.md", "docs/guides/production.md"}
"""Pages whose examples another test runs, by their path in the repository."""

RUNNER = """
import json, subprocess, sys

def run(blocks):
    for language, code, page, line in blocks:
        print(f"{page}, line {line}", file=sys.stderr, flush=True)
        if language == "python":
            exec(compile("\\n" * line + code, page, "exec"), globals())
        else:
            subprocess.run(["bash", "-e", "-o", "pipefail", "-c", code], check=True)

run(json.load(sys.stdin))
"""


def blocks_of(page):
    text = page.read_text()
    return [
        (found[2], textwrap.dedent(found[3]), str(page), text.count("\n", 0, found.start(3)))
        for found in re.finditer(r"^( *)```(\w*)\n(.*?)^\1```$", text, re.MULTILINE | re.DOTALL)
        if found[2] in ("python", "sh")
    ]


def run_page(page, folder):
    path = f"{Path(sys.executable).parent}{os.pathsep}{os.environ['PATH']}"
    return subprocess.run(
        [sys.executable, "-c", RUNNER],
        input=json.dumps(blocks_of(page)),
        cwd=folder,
        env=os.environ | {"PATH": path},
        capture_output=True,
        text=True,
    )


PAGES = [str(page.relative_to(ROOT)) for page in (ROOT / "README.md", *sorted(ROOT.glob("docs/**/*.md")))]


@pytest.mark.parametrize(
    "page", [page for page in PAGES if page not in RUN_ELSEWHERE and blocks_of(ROOT / page)]
)
def test_examples_run(page, tmp_path):
    done = run_page(ROOT / page, tmp_path)
    assert done.returncode == 0, done.stderr[-4000:]


@pytest.mark.parametrize(
    "broken", ["```sh\nfalse | cat\ntrue\n```", "- item\n  ```python\n  assert not a\n  ```"]
)
def test_a_broken_example_is_noticed(broken, tmp_path):
    page = tmp_path / "page.md"
    sound = "```python\na = 1\n```\n```text\nexit 1\n```\n```sh\ntouch made\n```\n"
    page.write_text(sound)
    assert run_page(page, tmp_path).returncode == 0
    assert (tmp_path / "made").exists()
    page.write_text(f"{sound}{broken}\n")
    assert run_page(page, tmp_path).returncode != 0


def test_the_generated_reference_is_current():
    # A new process, since click caches a command's help option from whichever test called it first.
    with ProcessPoolExecutor(1, get_context("spawn")) as pool:
        pages = pool.submit(generate.reference_pages).result(timeout=120)
    for path, text in pages.items():
        assert path.read_text() == text, f"{path.name} is stale: run python docs/generate.py"


def test_a_numpydoc_docstring_becomes_markdown():
    docstring = """Fits coef_ to <rows>.

    Parameters
    ----------
    data : path or array
        The rows, as
        for `train`.
    **options
        More.

    Examples
    --------
    >>> 2 * 3
    6
    """
    assert list(generate.convert_docstring(docstring)) == [
        "Fits coef_ to &lt;rows>.",
        "**Parameters**",
        "- `data` (path or array): The rows, as for `train`.\n- `**options`: More.",
        "**Examples**",
        "```pycon\n>>> 2 * 3\n6\n```",
    ]


def test_the_site_builds_strictly_and_loads_nothing_from_the_network(tmp_path):
    subprocess.run(
        [sys.executable, "-m", "mkdocs", "build", "--strict", "-d", tmp_path], cwd=ROOT, check=True
    )
    remote = re.compile(r"""(<link[^>]* href=|\bsrc=|url\(|@import )["']?(https?:)?//""")
    files = [*tmp_path.rglob("*.html"), *tmp_path.rglob("*.css")]
    assert files and not [file for file in files if remote.search(file.read_text())]
    assert "<code>|price :19.99</code>" in (tmp_path / "formats/tables.html").read_text()


@pytest.mark.parametrize("page", ["README.md", "CHANGELOG.md"])
def test_links_from_outside_the_site_lead_to_a_file(page):
    targets = re.findall(r"\]\(([^)#]+)", (ROOT / page).read_text())
    assert targets and not [target for target in targets if not (ROOT / target).exists()]
