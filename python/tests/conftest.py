import os
import subprocess
import sys
import textwrap

import pytest
import tutti


@pytest.fixture(scope="module")
def team():
    with tutti.fork(3, device="cpu") as team:
        yield team


@pytest.fixture
def run_script(tmp_path):
    """Runs a program of its own, after any launcher's words, and returns how it ended."""

    def run(text, *launcher, status=0, **variables):
        script = tmp_path / "script.py"
        script.write_text("import numpy as np, tutti as tt\n" + textwrap.dedent(text))
        ended = subprocess.run(
            [*launcher, sys.executable, script],
            env={**os.environ, **variables},
            cwd=tmp_path,
            capture_output=True,
            text=True,
            timeout=200,
        )
        assert ended.returncode == status, ended.stdout + ended.stderr
        return ended

    return run
