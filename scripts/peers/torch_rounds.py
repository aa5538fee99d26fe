"""PyTorch on one device, kept running so that it starts and compiles once for many timed rounds.

It takes the flags of torch_train.py. Each line of its input asks for a round, and is answered by
one line:

    {"compile": true, "allow_tf32": false, "seconds": 0.5}
    {"losses": [2.3, 2.2], "version": "2.13.0", "samples_per_s": 1234.5}

Each set-up has a model of its own. `losses` are those of its first `--steps` steps, which take the
rows in order. The timed steps shuffle them.
"""

import json
import sys
import time
from argparse import Namespace

import torch
import torch._inductor.config

import cli
import data
from torch_step import Stepper, make_model


def seconds_for(stepper: Stepper, steps: int) -> float:
    began = time.perf_counter()
    stepper.take(steps)
    return time.perf_counter() - began


def main() -> None:
    flags = vars(cli.parse(__doc__))
    train = data.load(flags["dataset"], flags["data_dir"], train=True)
    # The cache of kernels may have been filled on a busy GPU, so their tuning is not taken from it.
    torch._inductor.config.autotune_local_cache = False
    started: dict[str, tuple[Stepper, list[float]]] = {}
    for line in sys.stdin:
        setup = json.loads(line)
        seconds = setup.pop("seconds")
        if str(setup) not in started:
            args = Namespace(**{**flags, **setup})
            stepper = Stepper(0, args, make_model(args, train), train)
            stepper.order_rows(shuffle=False)
            started[str(setup)] = stepper, stepper.take(cli.step_count(args, len(train.y)))
            stepper.order_rows(shuffle=True)
        stepper, losses = started[str(setup)]
        answer = {"losses": losses, "version": torch.__version__}
        if seconds > 0:
            stepper.take(flags["warmup"])
            steps = max(3, round(3 * seconds / seconds_for(stepper, 3)))
            answer["samples_per_s"] = steps * flags["batch_size"] / seconds_for(stepper, steps)
        torch.cuda.empty_cache()  # The other programs need the GPU's memory now.
        print(json.dumps(answer), flush=True)


if __name__ == "__main__":
    main()
