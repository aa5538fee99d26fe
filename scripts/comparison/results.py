"""Every run so far, and the file that keeps them."""

import dataclasses
import json
import os
import shlex
import shutil
import statistics
from dataclasses import dataclass
from pathlib import Path

from .process import Failure

OURS = "tutti"


@dataclass(frozen=True)
class Run:
    program: str
    model: str
    samples_per_s: float
    startup_s: float
    peak_pss_mb: float


@dataclass(frozen=True)
class AllReduce:
    """One round at one size."""

    kib: int
    tutti_us: float
    mpi_us: float


@dataclass(frozen=True)
class Standing:
    """tutti against the fastest peer, on one model."""

    model: str
    speed: float
    peer: str
    peer_speed: float

    @property
    def ratio(self) -> float:
        return self.speed / self.peer_speed


def mean_ratio(standings: list[Standing]) -> float:
    return statistics.geometric_mean(standing.ratio for standing in standings)


def this_machine() -> str:
    lines = Path("/proc/cpuinfo").read_text().splitlines()
    names = [line.partition(":")[2].strip() for line in lines if line.startswith("model name")]
    return f"{len(os.sched_getaffinity(0))} cores, {names[0] if names else os.uname().machine}"


class Results:
    def __init__(self, path: Path) -> None:
        self.path = path
        self.machine = this_machine()
        self.programs: dict[str, list[str]] = {}  # Their commands.
        self.cases: dict[str, list[str]] = {}  # The flags for each model.
        self.runs: list[Run] = []
        self.failures: dict[str, dict[str, str]] = {}  # Why, by program and model.
        self.all_reduces: list[AllReduce] = []
        if path.exists():
            self._load()

    def _load(self) -> None:
        try:
            saved = json.loads(self.path.read_text())
            self.machine, self.programs = saved["machine"], dict(saved["programs"])
            self.cases, self.failures = dict(saved["cases"]), dict(saved["failures"])
            self.runs = [Run(**run) for run in saved["runs"]]
            self.all_reduces = [AllReduce(**entry) for entry in saved["all_reduces"]]
        except (ValueError, KeyError, TypeError) as error:
            raise Failure(f"{self.path} does not hold results of this script ({error!r}); "
                          "name another file") from None

    def save(self) -> None:
        fields = {name: value for name, value in vars(self).items() if name != "path"}
        draft = self.path.with_name(f"{self.path.name}.{os.getpid()}")
        draft.write_text(json.dumps(fields, default=dataclasses.asdict, indent=1) + "\n")
        draft.replace(self.path)

    def enroll(self, name: str, command: list[str]) -> None:
        """Adds a program, unless its runs would be mixed with those of another."""
        if self.machine != this_machine():
            raise Failure(f"{self.path} is from another machine ({self.machine}); name a new file")
        if shutil.which(command[0]) is None:
            raise Failure(f"cannot run {command[0]}, the program of {name}; check its path")
        if self.programs.setdefault(name, command) != command:
            raise Failure(f"{name} is already `{shlex.join(self.programs[name])}`; "
                          f"give another name, or --forget {shlex.quote(name)}")

    def forget(self, name: str) -> None:
        if self.programs.pop(name, None) is None:
            raise Failure(f"{self.path} has no program named {name} to forget")
        self.failures.pop(name, None)
        self.runs = [run for run in self.runs if run.program != name]
        if name == OURS:
            self.all_reduces = []

    def peers(self) -> list[str]:
        return [name for name in self.programs if name != OURS]

    def best(self, model: str) -> dict[str, Run]:
        """The best of each figure, for each program that has trained the model."""
        found = {}
        for name in [OURS, *self.peers()]:
            if runs := [run for run in self.runs if (run.program, run.model) == (name, model)]:
                found[name] = Run(name, model, max(run.samples_per_s for run in runs),
                                  min(run.startup_s for run in runs),
                                  min(run.peak_pss_mb for run in runs))
        return found

    def peer_speeds(self, model: str) -> dict[str, float]:
        return {name: run.samples_per_s for name, run in self.best(model).items() if name != OURS}

    def standings(self) -> list[Standing]:
        """For the models that both tutti and a peer have trained."""
        found = []
        for model in self.cases:
            ours, peers = self.best(model).get(OURS), self.peer_speeds(model)
            if ours and peers:
                peer = max(peers, key=peers.__getitem__)
                found.append(Standing(model, ours.samples_per_s, peer, peers[peer]))
        return found
