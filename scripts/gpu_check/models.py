"""The stage that trains PyTorch's models through tutti.torch, and compares them with plain PyTorch."""

import os
import sys
from functools import partial

from .bundle import ROOT, Bundle
from .stage import Attempt, Check, Skipped

PYTHON = ROOT / "python"
# Names from architectures.py, by the libraries that they need.
FAMILIES = {
    "torch": ["lstm", "gru", "transformer"],
    "torchvision": ["squeezenet", "lraspp"],
    "timm": ["resnet18", "efficientnet", "mobilenetv3", "convnext"],
    "transformers": ["gpt2", "llama", "bert", "distilbert", "t5", "vit", "whisper", "clip"],
}


def python_environment(bundle: Bundle, attempt: Attempt, library: str) -> dict[str, str]:
    """For a program that imports the bundle's tutti, and `library`. Skips the check without them."""
    if not (PYTHON / "tutti").exists():
        raise Skipped("the bundle was made without the Python package")

    def first(folder: str, variable: str) -> str:
        return os.pathsep.join([folder, *filter(None, [os.environ.get(variable)])])

    env = bundle.environment(LD_LIBRARY_PATH=first(str(PYTHON / "lib"), "LD_LIBRARY_PATH"),
                             PYTHONPATH=first(str(PYTHON), "PYTHONPATH"))
    with attempt.start([sys.executable, "-c", f"import {library}"], env, piped=False) as process:
        if process.wait() != 0:
            raise Skipped(f"it needs {library}, which does not load")
    return env


def train(bundle: Bundle, library: str, name: str, attempt: Attempt) -> None:
    env = {**python_environment(bundle, attempt, library), "OMP_NUM_THREADS": "1"}
    attempt.run([sys.executable, "-B", PYTHON / "architectures.py", "--device", "cuda", name], env,
                piped=False)


def checks(bundle: Bundle) -> list[Check]:
    return [Check(f"torch-{name}", partial(train, bundle, library, name))
            for library, names in FAMILIES.items() for name in names]
