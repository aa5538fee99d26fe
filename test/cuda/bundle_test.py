"""The gpu-check bundle, made from the build and run on the stand-in outside the checkout."""

import json
import os
import shutil
import signal
import subprocess
import tempfile
import time
import unittest
from pathlib import Path

TOOLS = Path(__file__).resolve().parents[2] / "scripts" / "gpu_check"
BUILD = os.environ["TUTTI_BUILD_DIR"]


class BundleTest(unittest.TestCase):
    @classmethod
    def setUpClass(cls):
        cls.home = Path(tempfile.mkdtemp(prefix="with space "))
        cls.addClassCleanup(shutil.rmtree, cls.home)
        subprocess.run([TOOLS / "assemble", BUILD, cls.home], check=True)

    def setUp(self):
        self.out = Path(tempfile.mkdtemp(dir=self.home)) / "out"

    def start(self, *arguments, **variables):
        command = [TOOLS / "on-stand-in", BUILD, self.home / "gpu-check" / "run", *arguments,
                   "--out", self.out]
        return subprocess.Popen(command, env={**os.environ, **variables}, cwd=self.home, text=True,
                                stdout=subprocess.PIPE, stderr=subprocess.STDOUT,
                                start_new_session=True)

    def check(self, *arguments, status, **variables):
        process = self.start(*arguments, **variables)
        printed = process.communicate()[0]
        self.assertEqual(process.returncode, status, printed)
        return printed

    def report(self, stage):
        return json.loads((self.out / f"{stage}.json").read_text())

    def statuses(self, stage):
        return {name: check["status"] for name, check in self.report(stage)["checks"].items()}

    def test_losses_match_the_cpu_with_libraries_from_wheels(self):
        self.check("smoke", "--only", "doctor,max-pooling", status=0)
        report = self.report("smoke")
        self.assertEqual((report["verdict"], report["stand_in"]), ("passed", True))
        for name in ("cuDNN", "NCCL"):
            self.assertIn(f"site-packages/nvidia/{name.lower()}/lib", report["libraries"][name])
        differences = report["checks"]["max-pooling"]["loss_differences"]
        self.assertEqual(len(differences), 3)
        self.assertLess(max(differences.values()), 1e-5)

    def test_a_fallback_fails_its_check_and_the_others_go_on(self):
        self.check("tests", "--only", "convolutions,prompt", "--jobs", "1", status=1,
                   TUTTI_STAND_IN_REFUSES="convolutions")
        self.assertEqual(self.statuses("tests"), {"convolutions": "failed", "prompt": "passed"})
        self.assertIn("TUTTI_STRICT=1 forbids", (self.out / "tests/convolutions.log").read_text())

    def test_with_no_gpu_it_says_so(self):
        printed = self.check(status=1, TUTTI_STAND_IN_GPUS="0")
        self.assertIn("no usable GPU: the NVIDIA driver finds no GPU", printed)
        self.assertEqual(self.report("speed")["verdict"], "failed")

    def test_an_unknown_name_is_refused(self):
        self.assertIn("there are doctor, main-job", self.check("smoke", "--only", "mlpp", status=1))

    def test_a_stage_keeps_to_its_limit(self):
        self.check("smoke", "--only", "main-job,mlp", "--limit", "0.001", status=1)
        self.assertEqual(self.statuses("smoke")["mlp"], "not run")

    def test_a_stage_that_is_cut_off_tells_what_it_saw(self):
        process = self.start("smoke", "--only", "doctor,main-job,mlp")
        while process.poll() is None and not (self.out / "smoke/main-job.log").exists():
            time.sleep(0.05)
        os.killpg(process.pid, signal.SIGTERM)
        process.communicate()
        self.assertEqual(self.report("smoke")["verdict"], "unfinished")
        self.assertEqual(self.statuses("smoke"),
                         {"doctor": "passed", "main-job": "cut off", "mlp": "not run"})


if __name__ == "__main__":
    unittest.main()
