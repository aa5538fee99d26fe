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


@pytest.fixture
def run_beside_torch_on_stand_in(run_script, tmp_path):
    """PyTorch loads NVIDIA's real libraries, so the stand-in's get other names for the loader.

    The script finds `team`, which must start before PyTorch is imported.
    """
    built = BUILD / "test/cuda/stand_in"
    if not built.exists():
        pytest.skip("there is no CUDA stand-in")
    driver, others = tmp_path / "driver", tmp_path / "others"
    driver.mkdir()
    others.mkdir()
    for file in built.glob("lib*.so.*"):
        contents, name = file.read_bytes(), f"\0{file.name}\0".encode()
        if file.name.startswith("libcuda."):
            (driver / file.name).write_bytes(contents)
        else:
            (others / file.name).write_bytes(contents.replace(name, name.upper()))
    return lambda text: run_script(
        f"import tutti\nteam = tutti.fork(2, device='cuda')\n{text}",
        LD_LIBRARY_PATH=str(driver),
        TUTTI_CUDA_LIBRARY_PATH=str(others),
        TUTTI_STAND_IN_CACHE=str(BUILD / "test/cuda/cache"),
        TUTTI_STRICT="1",
    )
