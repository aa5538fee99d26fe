"""What a training step of GPT-2 and of ResNet-50 asks of each of 8 GPUs, on the stand-in."""

import json
import os
import subprocess
import sys
import unittest
from pathlib import Path

SCRIPT = Path(__file__).resolve().parents[2] / "scripts" / "gpu_counts.py"


class CountsTest(unittest.TestCase):
    def test_a_step_keeps_the_gpu_fed(self):
        output = subprocess.check_output([sys.executable, SCRIPT, os.environ["TUTTI_BUILD_DIR"]])
        for model, launches in (("gpt2", 500), ("resnet50", 700)):
            counts = json.loads(output)[model]
            with self.subTest(model, counts=counts):
                self.assertIn(counts["launches"], range(100, launches + 1))
                self.assertGreaterEqual(counts["tensor_core_share"], 0.98)
                self.assertGreaterEqual(counts["wide_load_share"], 0.9)
                self.assertGreaterEqual(counts["overlapped_share"], 0.6)
                self.assertIn(counts["host_waits"], (1, 2))
                self.assertEqual(counts["allocations"], 0)


if __name__ == "__main__":
    unittest.main()
