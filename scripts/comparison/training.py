"""Rounds of training, in which the programs take turns."""

import math
import shlex
import sys

from .process import Failure, json_of, output_of
from .results import OURS, Results, Run

FEWEST_STEPS = 3
# Until any peer has run: how much slower than tutti it is taken to be, to choose its steps.
FIRST_GUESS = 3


def value_of(flag: str, flags: list[str]) -> str:
    return flags[flags.index(flag) + 1]


class Comparison:
    def __init__(self, results: Results, models: str | None, seconds: float) -> None:
        self.results, self.seconds = results, seconds
        self.models: list[str] = []
        self.skipped: set[tuple[str, str]] = set()  # Peers and the models that they failed on.
        self.rounds = 0
        listing = [results.programs[OURS][0], "bench", "--list"]
        for line in output_of(listing + (["--models", models] if models else [])).splitlines():
            flags = line.split()
            model = value_of("--model", flags)
            if results.cases.setdefault(model, flags) != flags:
                raise Failure(f"{results.path} has {model} with other flags; name a new file")
            self.models.append(model)
        results.save()

    def add_round(self) -> None:
        """Runs every program, in alternating order: one that seems slow may have been unlucky."""
        self.rounds += 1
        for model in self.models:
            programs = [OURS] + [
                peer for peer in self.results.peers() if (peer, model) not in self.skipped]
            for program in programs if self.rounds % 2 else reversed(programs):
                outcome = self._measure(program, model)
                self.results.save()
                print(f"round {self.rounds}: {model}: {program}: {outcome}", file=sys.stderr)

    def _measure(self, program: str, model: str) -> str:
        try:
            run = self._train(program, model, self._likely_speed(program, model))
        except Failure as failure:
            if program == OURS:
                raise
            reason = str(failure).splitlines()[-1]
            self.skipped.add((program, model))
            self.results.failures.setdefault(program, {})[model] = reason
            return f"skipped: {reason}"
        self.results.runs.append(run)
        self.results.failures.get(program, {}).pop(model, None)
        return f"{run.samples_per_s:,.0f} samples/s"

    def _likely_speed(self, program: str, model: str) -> float:
        """A peer takes seconds to start, so only tutti has a trial run."""
        best = self.results.best(model)
        if program in best:
            return best[program].samples_per_s
        if program == OURS:
            return self._train(OURS, model, 0).samples_per_s
        peers = self.results.peer_speeds(model)
        return min(peers.values()) if peers else self._likely_speed(OURS, model) / FIRST_GUESS

    def _train(self, program: str, model: str, likely_speed: float) -> Run:
        flags = self.results.cases[model]
        timed = round(self.seconds * likely_speed / int(value_of("--batch-size", flags)))
        steps = int(value_of("--warmup", flags)) + max(timed, FEWEST_STEPS)
        command = [*self.results.programs[program], *flags, "--steps", str(steps), "--json"]
        report = json_of(command)
        figures = [report.get(key) if isinstance(report, dict) else None
                   for key in ("samples_per_s", "startup_s", "peak_pss_mb")]
        valid = [x for x in figures if isinstance(x, (int, float)) and 0 < x < math.inf]
        if valid != figures:
            raise Failure(f"`{shlex.join(command)}` printed a wrong report:\n"
                          "it needs a positive samples_per_s, startup_s and peak_pss_mb")
        return Run(program, model, *valid)
