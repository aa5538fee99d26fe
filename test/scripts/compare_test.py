"""scripts/compare.py, on stand-in trainers whose speeds are known and on the real command."""

import json
import os
import shutil
import subprocess
import sys
import tempfile
import unittest
from pathlib import Path
from xml.etree import ElementTree

SCRIPT = Path(__file__).resolve().parents[2] / "scripts" / "compare.py"

# Notes each run in `turns`. Its speed for a model is in the file <name>.<model>, if it has one.
STAND_IN = r"""#!/bin/sh
name=${0##*/}
if [ "$1" = bench ]; then
  for model in a b; do echo "--model $model --batch-size 10 --warmup 5"; done
  exit
fi
[ "$1" = train ] && shift
echo "$name $2 $8" >> turns
read -r speed < "$name.$2" || { echo "no such model" >&2; exit 1; }
echo "{\"samples_per_s\": $speed, \"startup_s\": 0.5, \"peak_pss_mb\": 100}"
"""


class CompareTest(unittest.TestCase):
    def setUp(self) -> None:
        self.folder = Path(tempfile.mkdtemp())
        self.addCleanup(shutil.rmtree, self.folder)
        self.trainer("tutti", a=8000, b=500)
        self.trainer("close", a=900, b=1000)
        self.trainer("narrow", a=1000)
        self.trainer("slow", a=100, b=100)

    def trainer(self, name: str, **speeds: object) -> None:
        (self.folder / name).write_text(STAND_IN)
        (self.folder / name).chmod(0o755)
        for model, speed in speeds.items():
            (self.folder / f"{name}.{model}").write_text(f"{speed}\n")

    def compare(self, *flags: str, status: int = 0) -> str:
        done = subprocess.run([sys.executable, "-B", SCRIPT, "results.json", *flags], timeout=500,
                              cwd=self.folder, capture_output=True, text=True)
        self.assertEqual(done.returncode, status, done.stderr)
        self.assertNotIn("Traceback", done.stderr)
        return done.stderr if status else done.stdout

    def start(self, rounds: int) -> str:
        return self.compare("--tutti=./tutti", "--peer=close=./close", "--peer=a & b=./narrow",
                            "--peer=slow=./slow", "--no-mpi", f"--rounds={rounds}")

    def turns(self) -> list[str]:
        return (self.folder / "turns").read_text().splitlines()

    def test_ratios_are_to_the_fastest_peer_that_covers_the_model(self) -> None:
        printed = self.start(1)
        self.assertIn("| `a` | 8,000 | 900 | **1,000** | 100 | 8.00 |", printed)
        self.assertIn("| `b` | 500 | **1,000** | – | 100 | 0.50 |", printed)
        self.assertIn("| Geometric mean of 2 |  |  |  |  | **2.00** |", printed)
        self.assertIn("a & b did not run `b`: no such model", printed)

    def test_later_rounds_reverse_the_order_and_leave_out_what_failed(self) -> None:
        self.start(2)
        self.assertEqual(self.turns()[10:],
                         ["slow a 25", "narrow a 205", "close a 185", "tutti a 1605",
                          "slow b 25", "close b 205", "tutti b 105"])

    def test_a_peer_with_a_bad_first_round_can_still_be_the_fastest(self) -> None:
        self.start(1)
        self.trainer("slow", a=4000)
        self.assertIn("| **4,000** | 2.00 |", self.compare("--no-mpi", "--rounds=1"))

    def test_added_rounds_keep_the_best_until_it_is_forgotten(self) -> None:
        self.start(1)
        self.trainer("tutti", a=4000, b=2000)
        self.assertIn("**4.00**", self.compare("--no-mpi", "--rounds=1"))
        self.assertIn("**2.83**", self.compare("--no-mpi", "--rounds=1", "--forget=tutti"))

    def test_a_failure_keeps_the_runs_before_it_and_they_can_be_drawn(self) -> None:
        (self.folder / "tutti.b").unlink()
        self.assertIn("no such model", self.compare(
            "--tutti=./tutti", "--peer=a & b=./narrow", "--no-mpi", status=1))
        before = self.turns()
        self.compare("--rounds=0", "--plot=speed.svg")
        self.assertEqual(self.turns(), before)
        words = [element.text for element in ElementTree.parse(self.folder / "speed.svg").iter()]
        self.assertEqual(words.count("8.00×"), 2)
        self.assertIn("a & b", words)

    def test_a_wrong_report_is_not_counted(self) -> None:
        self.trainer("close", a="NaN", b="null")
        self.assertIn("close did not run `a`, `b`: it needs a positive", self.start(1))

    def test_refusals_leave_the_results_alone(self) -> None:
        self.assertIn("there is no results.json", self.compare("--rounds=0", status=1))
        self.start(1)
        results = self.folder / "results.json"
        before = results.read_text()
        self.assertIn("--forget slow", self.compare("--peer=slow=./close", status=1))
        self.assertIn("cannot run ./typo", self.compare("--peer=new=./typo", status=1))
        self.assertIn("NAME=COMMAND", self.compare("--peer=./close", status=2))
        self.assertEqual(results.read_text(), before)
        results.write_text("[1]")
        self.assertIn("does not hold results", self.compare(status=1))
        self.assertEqual(results.read_text(), "[1]")

    @unittest.skipUnless(shutil.which("mpicxx") and shutil.which("mpirun"), "needs Open MPI")
    def test_the_real_command_and_mpi(self) -> None:
        tutti = os.environ["TUTTI_COMMAND"]
        mpirun = ("mpirun --allow-run-as-root --oversubscribe --mca btl self,vader"
                  " --mca oob_tcp_if_include lo")
        printed = self.compare("--tutti", tutti, "--workers=2", "--models=logreg", "--rounds=1",
                               "--seconds=0.001", "--mpirun", mpirun,
                               f"--peer=alone='{tutti}' train --workers 1")
        self.assertIn("Geometric mean of 1", printed)
        saved = json.loads((self.folder / "results.json").read_text())
        self.assertEqual([entry["kib"] for entry in saved["all_reduces"]],
                         [4, 64, 1024, 16384, 65536])
        self.assertTrue(all(entry["mpi_us"] > 0 for entry in saved["all_reduces"]))


if __name__ == "__main__":
    unittest.main()
