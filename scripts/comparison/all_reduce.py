"""The all-reduce of a variable beside MPI_Allreduce."""

import shutil
import sys
import tempfile
from pathlib import Path

from .process import Failure, json_of, output_of
from .results import OURS, AllReduce, Results

SOURCE = Path(__file__).with_name("mpi_all_reduce.cpp")


def compare(results: Results, mpirun: list[str], rounds: int, seconds: float) -> None:
    """Adds rounds in which each size gets `seconds`, on as many processes as tutti has workers."""
    if not mpirun or not all(map(shutil.which, ["mpicxx", mpirun[0]])):
        raise Failure("cannot find mpicxx or the launcher; install Open MPI, or give --no-mpi")
    tutti, _, *team = results.programs[OURS]
    ours = [tutti, "bench", *team, "--only", "collectives", "--seconds", str(seconds), "--json"]
    with tempfile.TemporaryDirectory() as folder:
        program = f"{folder}/mpi_all_reduce"
        output_of(["mpicxx", "-std=c++17", "-O2", str(SOURCE), "-o", program])
        for number in range(1, rounds + 1):
            report = json_of(ours)
            rows = report["collectives"]["rows"]
            times = json_of([*mpirun, "-np", str(report["workers"]), program, str(seconds),
                             *(str(row["kib"]) for row in rows)])
            results.all_reduces += [AllReduce(row["kib"], row["all_reduce_us"], time)
                                    for row, time in zip(rows, times)]
            results.save()
            print(f"round {number}: all-reduce", file=sys.stderr)
