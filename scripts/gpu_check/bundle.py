"""The bundle's programs and data, and the machine that they find."""

import json
import os
import re
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from .stage import Attempt, Failed, Figures, Words

ROOT = Path(__file__).resolve().parent.parent
FILES = ROOT / "files"
DATA = ROOT / "fashion-mnist"
UNITS = {"MiB": 1 / 1024, "GiB": 1, "TiB": 1024}


@dataclass(frozen=True)
class Gpu:
    name: str
    gib: float


class Bundle:
    def __init__(self, scratch: Path) -> None:
        self.scratch = scratch  # For caches and other files that are of no use afterwards.
        self.doctor = ""  # What `tutti doctor` printed.
        self.gpus: list[Gpu] = []

    def environment(self, **changes: str) -> dict[str, str]:
        """For the bundle's own programs. They are strict, so no fallback can pass for the GPU."""
        search = [str(FILES), *filter(None, [os.environ.get("LD_LIBRARY_PATH")])]
        return {**os.environ, "LD_LIBRARY_PATH": ":".join(search), "TUTTI_STRICT": "1",
                "TUTTI_PLUGIN_PATH": str(FILES), "TUTTI_CACHE_DIR": str(self.scratch / "kernels"),
                "TUTTI_TEST_DEVICE": "cuda", **changes}

    def first_gpu_only(self) -> dict[str, str]:
        """The change to the environment that makes all workers share one GPU."""
        return {"CUDA_VISIBLE_DEVICES": os.environ.get("CUDA_VISIBLE_DEVICES", "0").split(",")[0]}

    def tutti(self, attempt: Attempt, words: Words, **changes: str) -> Any:
        """The JSON report of the `tutti` command."""
        command = [FILES / "tutti", *words, "--json"]
        return json.loads(attempt.run(command, self.environment(**changes)))

    def train(self, attempt: Attempt, flags: str, *more: object, **changes: str) -> Any:
        data = [] if "seq_lstm" in flags else ["--data-dir", DATA]
        return self.tutti(attempt, ["train", *flags.split(), *data, *more], **changes)

    def examine(self, attempt: Attempt) -> None:
        """Finds the GPUs. Raises Failed if there are none, but not for doctor's other problems."""
        with attempt.start([FILES / "tutti", "doctor"], self.environment()) as process:
            self.doctor = process.communicate()[0]
        attempt.write(self.doctor)
        listed = re.findall(r"^GPU +cuda:\d+ \((.*)\), sm_\d+, ([\d.]+) (\w+),", self.doctor, re.M)
        self.gpus = [Gpu(name, float(size) * UNITS[unit]) for name, size, unit in listed]
        if not self.gpus:
            reasons = re.findall(r"^GPUs? +(?:none|PROBLEM): (.*)", self.doctor, re.M)
            raise Failed(f"no usable GPU: {(reasons or [attempt.log.read_text().strip()])[0]}")

    @property
    def is_stand_in(self) -> bool:
        return any(gpu.name.startswith("stand-in") for gpu in self.gpus)

    def facts(self) -> Figures:
        libraries = re.findall(r"^(driver|NVRTC|cuBLAS|cuDNN|NCCL) +(.*)", self.doctor, re.M)
        return {"version": (ROOT / "version").read_text().strip(),
                "gpus": [f"{gpu.name}, {gpu.gib:g} GiB" for gpu in self.gpus],
                "stand_in": self.is_stand_in, "libraries": dict(libraries),
                "cores": len(os.sched_getaffinity(0))}


def largest_difference(got: list[float], expected: list[float]) -> float:
    """The largest relative difference between two runs' losses."""
    return max(abs(a / b - 1) for a, b in zip(got, expected, strict=True))


def require_close(differences: dict[str, float], tolerance: float, reference: str) -> None:
    for subject, difference in differences.items():
        if not difference <= tolerance:
            raise Failed(f"{subject}: the losses differ from {reference} by {difference:.2g}, "
                         f"and {tolerance:g} is allowed")
