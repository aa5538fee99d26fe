import os
import shutil
import subprocess
import sys
import textwrap
from pathlib import Path

import pytest
import tutti

BUILD = Path(os.environ["TUTTI_BUILD_DIR"])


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


@pytest.fixture
def run_on_two_hosts(run_script):
    if not (BUILD / "libtutti_mpi.so").exists() or not shutil.which("mpirun"):
        pytest.skip("there is no MPI")
    launcher = "mpirun -n 2 --oversubscribe --bind-to none".split()
    return lambda text: run_script(
        text, *launcher, OMPI_ALLOW_RUN_AS_ROOT="1", OMPI_ALLOW_RUN_AS_ROOT_CONFIRM="1"
    )


@pytest.fixture
def run_on_stand_in(run_script):
    if not (BUILD / "test/cuda/stand_in").exists():
        pytest.skip("there is no CUDA stand-in")
    launcher = Path(__file__).parents[2] / "scripts/gpu_check/on-stand-in"
    return lambda text: run_script(text, launcher, BUILD, TUTTI_STRICT="1")
