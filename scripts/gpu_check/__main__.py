"""Tests and times tutti on this machine's GPUs. Each stage ends within eight minutes, and keeps
FOLDER/STAGE.json and the logs in FOLDER/STAGE up to date as it goes."""

import argparse
import fnmatch
import os
import signal
import sys
import tempfile
import time
from pathlib import Path

from . import cores, finetune, models, smoke, speed, tests
from .bundle import Bundle
from .stage import Attempt, Check, Failed, Stage, write_report

STAGES = {"smoke": smoke.checks, "tests": tests.checks, "models": models.checks,
          "speed": speed.checks, "finetune": finetune.checks, "cores": cores.checks}
STAGE_LIMIT_S = 465


def parse() -> argparse.Namespace:
    parser = argparse.ArgumentParser(prog="gpu-check/run", description=__doc__)
    add = parser.add_argument
    add("stage", nargs="?", choices=STAGES, help="default: all six, in this order")
    add("--out", type=Path, required=True, metavar="FOLDER")
    add("--only", default="*", metavar="NAME,...", help="the checks to run; * stands for any text")
    add("--jobs", type=int, default=len(os.sched_getaffinity(0)), metavar="N",
        help="checks to run side by side; default: one for each core")
    add("--limit", type=float, default=STAGE_LIMIT_S, metavar="SECONDS", help="for each stage")
    args = parser.parse_args()
    if args.jobs < 1 or not 0 < args.limit < 1e6:
        parser.error("--jobs and --limit must be positive")
    return args


def choose(stages: dict[str, list[Check]], only: str) -> dict[str, list[Check]]:
    names = [check.name for checks in stages.values() for check in checks]
    wanted: set[str] = set()
    for pattern in only.split(","):
        if not (matches := fnmatch.filter(names, pattern.strip())):
            raise Failed(f"no check is named '{pattern}'; there are {', '.join(names)}")
        wanted.update(matches)
    return {stage: chosen for stage, checks in stages.items()
            if (chosen := [check for check in checks if check.name in wanted])}


def main(scratch: Path) -> bool:
    args = parse()
    began = time.monotonic()
    names = [args.stage] if args.stage else list(STAGES)
    args.out.mkdir(parents=True, exist_ok=True)
    bundle = Bundle(scratch)
    try:
        bundle.examine(Attempt(args.out / "doctor.log"))
    except Failed as failure:
        for name in names:
            write_report(args.out / f"{name}.json", {"stage": name, "verdict": "failed",
                                                     "reason": str(failure), **bundle.facts()})
        raise
    facts = bundle.facts()
    print(f"tutti {facts['version']} on {'; '.join(facts['gpus'])}", flush=True)
    passed = True
    for name, checks in choose({name: STAGES[name](bundle) for name in names}, args.only).items():
        stage = Stage(name, checks, args.out, facts)
        passed &= stage.run(args.jobs, args.limit - (time.monotonic() - began))
        began = time.monotonic()
    return passed


if __name__ == "__main__":
    for number in (signal.SIGTERM, signal.SIGHUP):
        signal.signal(number, signal.default_int_handler)
    try:
        with tempfile.TemporaryDirectory(prefix="gpu-check-") as folder:
            sys.exit(0 if main(Path(folder)) else 1)
    except (Failed, OSError) as error:
        sys.exit(f"gpu-check: {error}")
    except KeyboardInterrupt:
        sys.exit("gpu-check: cut off; the report has what had finished")
