"""What differs in a notebook: its input is no stream, and its cells are no files."""

import sys
import tempfile
from collections.abc import Callable
from pathlib import Path
from typing import Any

from ._records import ReplResult


def _shell() -> Any:
    return sys.modules["IPython"].get_ipython() if "IPython" in sys.modules else None


def is_running() -> bool:
    return hasattr(_shell(), "kernel")


def name_of_cell(file: str) -> str:
    """Returns "In[3]" for the made-up file of that cell, and any other file as it is."""
    named = (shell := _shell()) and shell.compile.format_code_name(file)
    return str(named[1]) if named else file


def prompt(run_script: Callable[[Path], ReplResult]) -> ReplResult:
    """Asks the notebook for one line at a time, and runs each as a script."""
    with tempfile.TemporaryDirectory() as folder:
        for number in range(1, sys.maxsize):
            script = Path(folder, f"line{number}")
            script.write_text(input("tutti> ") + "\n")
            if not (result := run_script(script)).input_ended:
                break
    return result._replace(failed_lines=0)
