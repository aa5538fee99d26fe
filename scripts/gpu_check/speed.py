"""The third stage: losses and samples a second beside PyTorch, and what several GPUs add.

PyTorch is that of the Python which runs this. Only one program is at work while any is timed, and
each figure is the best of the same number of rounds.
"""

import json
import os
import subprocess
import sys
from dataclasses import dataclass
from functools import partial
from itertools import product
from typing import Any

from .bundle import DATA, FILES, ROOT, Bundle, largest_difference, require_close
from .stage import Attempt, Check, Failed, Skipped

ROUNDS = 2
ROUND_S = 0.4
WARMUP = 4  # Steps: enough for either program to record its CUDA graphs.
PRECISIONS: dict[str, list[str]] = {"f32": [], "tf32": ["--allow-tf32"]}
PYTORCH_MODES = ("eager", "compiled")
TF32_TOLERANCE = 2e-3
FULL_GIB = 75  # The batches are for a GPU with this much memory, and are halved to fit a smaller.


@dataclass(frozen=True)
class Case:
    batch: int
    rate: float = 0.01
    tolerance: float = 1e-5  # On the losses in f32.
    compared_steps: int = 5


# Batch norm amplifies rounding, and in resnet50 so much that only the first loss can be compared.
CASES = {
    "mlp": Case(8192),
    "deep_mlp": Case(8192),
    "cnn_3_layers": Case(2048),
    "lstm": Case(4096),
    "resnet18": Case(1024, 1e-4, 1e-4),
    "vgg16": Case(512, 1e-4, 1e-4),
    "resnet50": Case(256, 1e-4, 3e-5, compared_steps=1),
}
# The stand-in has no speed to measure, so it only goes through the motions.
STAND_IN_MODELS = ("mlp", "cnn_3_layers")
STAND_IN_BATCH = 8


class Speed:
    def __init__(self, bundle: Bundle) -> None:
        self.bundle = bundle
        self.models = STAND_IN_MODELS if bundle.is_stand_in else tuple(CASES)

    def flags(self, model: str, gpus: int = 1) -> str:
        batch = STAND_IN_BATCH if self.bundle.is_stand_in else CASES[model].batch
        gib = min(gpu.gib for gpu in self.bundle.gpus)
        while gib < FULL_GIB and batch > STAND_IN_BATCH:
            batch, gib = batch // 2, gib * 2
        # Fashion-MNIST has only so many rows.
        return (f"--model {model} --batch-size {min(batch * gpus, 60000)} --workers {gpus} "
                f"--learning-rate {CASES[model].rate}")

    def pytorch(self, script: str, flags: str, *more: object) -> list[object]:
        return [sys.executable, "-B", ROOT / "peers" / script, *flags.split(), "--data-dir", DATA,
                "--device", "cpu" if self.bundle.is_stand_in else "cuda", *more]

    def compile_pytorch(self, model: str, precision: str, attempt: Attempt) -> None:
        """Fills torch.compile's cache. One after another, these would take the whole stage."""
        command = self.pytorch("torch_rounds.py", self.flags(model), "--steps", 1)
        with attempt.start(command, pytorch_environment(self.bundle)) as pytorch:
            ask(pytorch, "compiled", precision, 0)

    def time_tutti(self, attempt: Attempt, flags: str, likely: float, *more: object) -> Any:
        steps = max(3, round(ROUND_S * likely / batch_of(flags)))
        return self.bundle.train(attempt, flags, "--device", "cuda", "--warmup", WARMUP,
                                 "--steps", WARMUP + steps, *more)

    def compare(self, model: str, attempt: Attempt) -> None:
        case, flags, weights = CASES[model], self.flags(model), self.bundle.scratch / f"{model}.npz"
        self.bundle.train(attempt, flags, "--device", "cpu", "--steps", 0, "--save", weights)
        attempt.note(batch_size=batch_of(flags))
        steps = WARMUP + 3
        command = self.pytorch("torch_rounds.py", flags, "--init", weights, "--steps", steps,
                               "--warmup", WARMUP)
        differences: dict[str, dict[str, float]] = {}
        with attempt.start(command, pytorch_environment(self.bundle)) as pytorch:
            for precision, options in PRECISIONS.items():
                theirs = {mode: ask(pytorch, mode, precision, 0) for mode in PYTORCH_MODES}
                trial = self.time_tutti(attempt, flags, 0, "--no-shuffle", *options)
                differences[precision] = {
                    mode: largest_difference(trial["losses"][:case.compared_steps],
                                             answer["losses"][:case.compared_steps])
                    for mode, answer in theirs.items()}
                speeds: dict[str, list[float]] = {name: [] for name in ("tutti", *PYTORCH_MODES)}
                for number in range(ROUNDS):
                    for name in reversed(speeds) if number % 2 else speeds:
                        report = (ask(pytorch, name, precision, ROUND_S) if name != "tutti" else
                                  self.time_tutti(attempt, flags, trial["samples_per_s"], *options))
                        speeds[name].append(round(report["samples_per_s"], 1))
                attempt.note(pytorch=theirs["eager"]["version"], **{precision: {
                    "loss_differences": differences[precision], "samples_per_s": speeds,
                    "ratios": {mode: round(max(speeds["tutti"]) / max(speeds[mode]), 2)
                               for mode in PYTORCH_MODES}}})
        require_close(differences["f32"], case.tolerance, "PyTorch's")
        require_close(differences["tf32"], TF32_TOLERANCE, "PyTorch's in TF32")

    def kernels(self, attempt: Attempt) -> None:
        divisor = 128 if self.bundle.is_stand_in else 1
        output = attempt.run([FILES / "cuda_benchmark", divisor], self.bundle.environment())
        attempt.note(lines=[" ".join(line.split()) for line in output.splitlines()])

    def require_several_gpus(self) -> int:
        if len(self.bundle.gpus) == 1:
            raise Skipped("it needs several GPUs")
        return len(self.bundle.gpus)

    def scaling(self, attempt: Attempt) -> None:
        """Each GPU gets the same rows, however many there are."""
        model = "mlp" if self.bundle.is_stand_in else "resnet50"
        speeds: dict[str, dict[str, float]] = {}
        for gpus in (1, self.require_several_gpus()):
            flags = f"{self.flags(model, gpus)} --allow-tf32 --warmup {WARMUP} --steps 24"
            ours = self.bundle.train(attempt, flags, "--device", "cuda")
            theirs = json.loads(attempt.run(self.pytorch("torch_train.py", flags, "--json"),
                                            pytorch_environment(self.bundle)))
            speeds[str(gpus)] = {"tutti": ours["samples_per_s"], "ddp": theirs["samples_per_s"]}
            attempt.note(model=model, samples_per_s_by_gpus=dict(speeds))

    def nccl_bandwidth(self, attempt: Attempt) -> None:
        """The bus bandwidth: in an all-reduce, each of n ranks sends 2 (n - 1) / n of the size."""
        gpus = self.require_several_gpus()
        report = self.bundle.tutti(attempt, ["bench", "--device", "cuda", "--only", "collectives",
                                             "--seconds", 0.1,
                                             "--largest", 1 if self.bundle.is_stand_in else 256])
        attempt.note(all_reduce_gb_per_s_by_kib={
            row["kib"]: row["kib"] * 1.024 / row["all_reduce_us"] * 2 * (gpus - 1) / gpus
            for row in report["collectives"]["rows"]})


def pytorch_environment(bundle: Bundle) -> dict[str, str]:
    # These lead to the stand-in's libraries, which pip's PyTorch would load as its own.
    hidden = ("LD_LIBRARY_PATH", "PYTHONPATH") if bundle.is_stand_in else ()
    return {"TORCHINDUCTOR_CACHE_DIR": str(bundle.scratch / "inductor"),
            "TORCHINDUCTOR_COMPILE_THREADS": "1",
            **{name: value for name, value in os.environ.items() if name not in hidden}}


def batch_of(flags: str) -> int:
    words = flags.split()
    return int(words[words.index("--batch-size") + 1])


def ask(pytorch: "subprocess.Popen[str]", mode: str, precision: str, seconds: float) -> Any:
    """One round of peers/torch_rounds.py."""
    assert pytorch.stdin and pytorch.stdout
    request = {"compile": mode == "compiled", "allow_tf32": precision == "tf32", "seconds": seconds}
    print(json.dumps(request), file=pytorch.stdin, flush=True)
    if not (line := pytorch.stdout.readline()):
        raise Failed(f"PyTorch has failed; it must be installed for {sys.executable}")
    return json.loads(line)


def checks(bundle: Bundle) -> list[Check]:
    speed = Speed(bundle)
    return [*(Check(f"{model}-compile-{precision}",
                    partial(speed.compile_pytorch, model, precision))
              for model, precision in product(speed.models, PRECISIONS)),
            *(Check(model, partial(speed.compare, model), alone=True) for model in speed.models),
            Check("kernels", speed.kernels, alone=True),
            Check("scaling", speed.scaling, alone=True),
            Check("nccl-bandwidth", speed.nccl_bandwidth, alone=True)]
