"""The stage that times six real models under PyTorch and under tutti.torch, by finetune.py."""

import sys
from functools import partial

from .bundle import ROOT, Bundle
from .models import python_environment
from .stage import Attempt, Check, Skipped


def compare(bundle: Bundle, flags: list[str], attempt: Attempt) -> None:
    if bundle.is_stand_in:
        raise Skipped("it needs a real GPU")
    env = python_environment(bundle, attempt, "timm, transformers")
    command = [sys.executable, "-B", ROOT / "finetune.py", "--device", "cuda", "--steps", 8, *flags]
    attempt.note(tables=attempt.run(command, env).strip().splitlines())


def checks(bundle: Bundle) -> list[Check]:
    return [Check(f"finetune-{name}", partial(compare, bundle, flags), alone=True)
            for name, flags in (("bf16", ["--bf16"]), ("f32", []))]
