"""A seeded sample of PyTorch's op samples, and some of the architectures. Their scripts run all."""

import random

import pytest

pytest.importorskip("torch")

import architectures
import op_samples

MUST_RUN = [
    "add",
    "matmul",
    "cat",
    "gather",
    "index_put",
    "var",
    "sort",
    "nn.functional.conv2d",
    "nn.functional.batch_norm",
    "nn.functional.cross_entropy",
    "nn.functional.max_pool2d",
]


@pytest.mark.filterwarnings("ignore")
@pytest.mark.parametrize("name", MUST_RUN + random.Random(0).sample(sorted(op_samples.ENTRIES), 40))
def test_an_op_is_right_or_refused(team, name):
    verdict, reason = op_samples.judge(team, op_samples.ENTRIES[name], 2)
    assert verdict == "right" if name in MUST_RUN else verdict != "wrong", reason


@pytest.mark.parametrize(
    "name", ["gpt2", "llama-lora", "vit", "clip", "efficientnet", "lstm", "transformer"]
)
def test_an_architecture_trains_as_in_pytorch(name):
    assert architectures.fault(name, "cpu") is None
