"""Each page's Python runs as one program, and prints the page's `printed` blocks."""

import importlib.util
import re
from pathlib import Path

import pytest

ROOT = Path(__file__).parents[2]
PAGES = [
    page
    for page in [ROOT / "README.md", *sorted(ROOT.glob("docs/*.md"))]
    if re.search("^import .*tutti", page.read_text(), re.MULTILINE)
]


@pytest.mark.parametrize("page", PAGES, ids=lambda page: page.name)
def test_a_page_does_what_it_shows(page, run_script):
    def blocks(language):
        return re.findall(rf"```{language}\n(.*?)```", page.read_text(), re.DOTALL)

    program = "".join(blocks("python"))
    if "import torch" in program and not importlib.util.find_spec("torch"):
        pytest.skip("there is no PyTorch")
    printed = run_script(program).stdout
    for shown in blocks("printed"):
        assert shown in printed
