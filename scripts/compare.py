#!/usr/bin/env python3
"""Measures tutti beside other trainers and beside MPI's all-reduce, and prints the tables.

RESULTS is saved after every run. If it exists, the rounds are added to it, with the same programs.
"""

import argparse
import math
import os
import shlex
import signal
import subprocess
import sys
from pathlib import Path

from comparison import all_reduce, peers, plot, tables, training
from comparison.process import Failure, json_of
from comparison.results import OURS, Results

SCRIPTS = Path(__file__).resolve().parent
BUILD = Path(os.environ.get("TUTTI_BUILD_DIR") or SCRIPTS.parent / "build").resolve()
BUILT = BUILD / "bin" / "tutti"


def named_command(text: str) -> tuple[str, list[str]]:
    name, _, command = text.partition("=")
    words = shlex.split(command)
    if not name or not words or name == OURS:
        raise argparse.ArgumentTypeError(f"'{text}' is not NAME=COMMAND, with a name of its own")
    return name, words


def parse() -> argparse.Namespace:
    parser = argparse.ArgumentParser(description=__doc__)
    add = parser.add_argument
    add("results", type=Path, metavar="RESULTS.json")
    add("--standard-peers", action="store_true",
        help="PyTorch, DDP, torch.compile and JAX, by the programs in scripts/peers")
    add("--python", metavar="PROGRAM",
        help="for those; default: that of build/peers, where pip installs what they need")
    add("--device", choices=("cpu", "cuda"), help="for tutti and those; default: as tutti chooses")
    add("--peer", type=named_command, action="append", default=[], metavar="NAME=COMMAND",
        help="a set-up that takes the flags of `tutti train` and prints its JSON; may be repeated")
    add("--tutti", metavar="PROGRAM", help="default: build/bin/tutti, built if it is missing")
    add("--workers", type=int, metavar="N", help="tutti's, and MPI's; default: one a device")
    add("--models", metavar="NAME,...", help="default: those of `tutti bench --list`")
    add("--rounds", type=int, default=3, metavar="N", help="how many to add; 0 only reports")
    add("--seconds", type=float, default=2, metavar="X", help="of timed steps in a run")
    add("--forget", action="append", default=[], metavar="NAME",
        help="first drop this program and its results, as when it has changed")
    add("--mpirun", type=shlex.split, default="mpirun", metavar="COMMAND",
        help="the launcher, with any options that it needs")
    add("--no-mpi", action="store_true", help="leave out the all-reduce")
    add("--plot", type=Path, metavar="FILE.svg", help="draw the ratios here")
    args = parser.parse_args()
    if args.rounds < 0 or not 0 < args.seconds < math.inf:
        parser.error("--rounds cannot be negative, and --seconds must be positive")
    return args


def enroll(results: Results, args: argparse.Namespace) -> None:
    before = results.programs.get(OURS, [str(BUILT), "train"])
    for name in args.forget:
        results.forget(name)
    program = args.tutti or before[0]
    if program == str(BUILT) and not BUILT.exists():
        subprocess.run([SCRIPTS / "run", "--version"], stdout=sys.stderr)
    team = dict(zip(before[2::2], before[3::2]))
    team |= {flag: str(value) for flag, value in
             (("--workers", args.workers), ("--device", args.device)) if value is not None}
    flags = [word for pair in team.items() for word in pair]
    results.enroll(OURS, [program, "train", *flags])
    named = args.peer
    if args.standard_peers:
        machine = json_of([program, "bench", *flags, "--only", "calls", "--seconds", "0", "--json"])
        python = args.python or peers.install(BUILD / "peers", machine["device"])
        named += peers.standard(python, machine["device"], machine["workers"]).items()
    for name, command in named:
        results.enroll(name, command)


def measure(results: Results, args: argparse.Namespace) -> None:
    enroll(results, args)
    comparison = training.Comparison(results, args.models, args.seconds)
    if not args.no_mpi:  # It is quick, so a faulty MPI shows before the long part.
        all_reduce.compare(results, args.mpirun, args.rounds, args.seconds / 10)
    for _ in range(args.rounds):
        comparison.add_round()


def main() -> None:
    args = parse()
    if args.rounds == 0 and not args.results.exists():
        raise Failure(f"there is no {args.results} to report on; give --rounds at least 1")
    results = Results(args.results)
    if args.rounds > 0:
        measure(results, args)
    print(tables.markdown(results))
    if args.plot:
        args.plot.write_text(plot.svg(results), encoding="utf-8")


if __name__ == "__main__":
    signal.signal(signal.SIGTERM, signal.default_int_handler)
    try:
        main()
    except (Failure, OSError) as error:
        sys.exit(f"compare: {error}")
    except KeyboardInterrupt:
        sys.exit("compare: stopped; the finished runs are saved")
