"""The project's own peers, in scripts/peers, and the Python environment that they run in."""

import subprocess
import sys
from pathlib import Path

from .process import Failure

PROGRAMS = Path(__file__).resolve().parent.parent / "peers"


def install(folder: Path, device: str) -> str:
    """Makes a virtual environment with the peers' libraries, and returns its Python."""
    python = str(folder / "bin" / "python")
    jax = "jax[cuda13]" if device == "cuda" else "jax"
    print(f"installing PyTorch and JAX in {folder}, unless they are there", file=sys.stderr)
    for command in ([sys.executable, "-m", "venv", str(folder)],
                    [python, "-m", "pip", "install", "--quiet", "--disable-pip-version-check",
                     "torch==2.13.*", f"{jax}==0.10.*"]):
        if subprocess.run(command, stdout=sys.stderr).returncode != 0:
            raise Failure("cannot install the peers, which need Python 3.11 with venv; "
                          "give --python to use a Python that has PyTorch and JAX")
    return python


def standard(python: str, device: str, workers: int) -> dict[str, list[str]]:
    """The usual ways to use this many cores or GPUs: threads on the CPU, or a process for each."""
    torch, jax = ([python, "-B", str(PROGRAMS / script), "--device", device]
                  for script in ("torch_train.py", "jax_train.py"))
    threads = ["--threads", str(workers)] if device == "cpu" else []
    processes = ["--workers", str(workers)]
    peers = {"PyTorch": torch + threads,
             "torch.compile": torch + (threads or processes) + ["--compile"],
             "JAX": jax + threads}
    if workers > 1:
        peers |= {"PyTorch DDP": torch + processes, f"JAX, {workers} workers": jax + processes}
    return peers
