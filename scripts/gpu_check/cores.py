"""The fourth stage: training on 1 to 16 of the machine's cores, beside PyTorch with as many threads.

Only one program is at work while any is timed, and each figure is the best of the same number of
rounds, in which the two take turns.
"""

import json
import os
import sys
from functools import partial

from .bundle import DATA, ROOT, Bundle
from .speed import pytorch_environment
from .stage import Attempt, Check

ROUNDS = 2
WARMUP = 2
COUNTS = (1, 2, 4, 8, 16)
# The model and the batch, and the steps that take one core about a second.
CASES = {("deep_mlp", 128): 10, ("deep_mlp", 8): 30, ("vgg16", 64): 1, ("resnet50", 2): 2}
STAND_IN_CASES = {("mlp", 8): 1}  # It only goes through the motions.


def compare(bundle: Bundle, model: str, batch: int, steps: int, attempt: Attempt) -> None:
    speeds: dict[str, dict[str, float]] = {}
    for cores in (count for count in COUNTS if count <= len(os.sched_getaffinity(0))):
        flags = (f"--model {model} --batch-size {batch} --learning-rate 0.0001 --device cpu "
                 f"--warmup {WARMUP} --steps {WARMUP + steps * cores}")
        peer = [sys.executable, "-B", ROOT / "peers" / "torch_train.py", *flags.split(),
                "--data-dir", DATA, "--threads", cores, "--json"]
        ours = theirs = 0.0
        for _ in range(1 if bundle.is_stand_in else ROUNDS):
            ours = max(ours, bundle.train(attempt, flags, "--workers", cores)["samples_per_s"])
            report = json.loads(attempt.run(peer, pytorch_environment(bundle)))
            theirs = max(theirs, report["samples_per_s"])
        speeds[str(cores)] = {"tutti": round(ours, 1), "pytorch": round(theirs, 1),
                              "ratio": round(ours / theirs, 2)}
        attempt.note(samples_per_s_by_cores=dict(speeds))


def checks(bundle: Bundle) -> list[Check]:
    cases = STAND_IN_CASES if bundle.is_stand_in else CASES
    return [Check(f"cores-{model}-{batch}", partial(compare, bundle, model, batch, steps),
                  alone=True) for (model, batch), steps in cases.items()]
