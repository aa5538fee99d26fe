"""Prints golden.txt: PyTorch's float64 losses, from the first weights that `tutti train` saves."""

import subprocess
import sys
import tempfile
from collections.abc import Callable
from functools import partial
from pathlib import Path
from typing import NamedTuple

import numpy as np
import torch
import torch.nn.functional as F
from torch import Tensor, optim

BATCH = 8
AUX_WEIGHT = 0.1


class Case(NamedTuple):
    model: str  # with any flags of its own, joined by +
    data: str = "grey"
    optimizer: str = "sgd"
    rate: float = 0.01
    sync: str = "global"  # "average" is DDP on two workers
    tolerance: float = 1e-5
    steps: int = 5


# Batch norm amplifies rounding, hence the small rate and the few steps.
normed = partial(Case, data="colour", rate=1e-4, tolerance=1e-4)
CASES = [
    *map(Case, ("logreg", "mlp", "lasagne_mlp", "custom_mlp:3,50,0.1,0.3", "deep_mlp")),
    *map(Case, ("cnn_3_layers", "lenet", "lasagne_cnn", "moe_dense", "rnn", "lstm", "gru")),
    *(Case(f"moe+--experts=4+--top-k={k}+--aux-weight={AUX_WEIGHT}") for k in (1, 2)),
    Case("lstm", "colour"),
    Case("seq_lstm", "tokens"),
    Case("lenet", optimizer="momentum"),
    Case("lenet", optimizer="nesterov"),
    Case("lenet", optimizer="adagrad", tolerance=3e-3),
    Case("lenet", optimizer="adam", rate=0.001),
    # RMSprop magnifies the rounding of gradients near 1e-8. At 0.001, that tips a pooling near-tie.
    Case("lenet", optimizer="rmsprop", rate=0.0001),
    Case("lenet", optimizer="adadelta", rate=1),
    normed("resnet18"),
    normed("resnet18", data="grey", sync="average"),
    normed("resnet34", steps=2),
    normed("resnet50", steps=1),
    # On fresh batches, one pooling tie that falls the other way moves the fifth loss by 2e-4, in
    # float64 too. On one batch again and again, the loss falls by 3% and ties move it by 2e-6.
    normed("vgg16", data="one_batch", rate=1e-5),
    normed("vgg19", steps=1),
    normed("vgg19", data="one_batch", rate=1e-5, steps=3),
    normed("resnet50", data="one_batch", rate=3e-7, steps=2),
]
OPTIMIZERS: dict[str, Callable[..., optim.Optimizer]] = {
    "sgd": optim.SGD,
    "momentum": partial(optim.SGD, momentum=0.9),
    "nesterov": partial(optim.SGD, momentum=0.9, nesterov=True),
    "adagrad": optim.Adagrad,
    "adam": optim.Adam,
    "adadelta": optim.Adadelta,
    "rmsprop": optim.RMSprop,
}


class Net:
    """The models, as functions of named weights. Depths and widths follow from the names."""

    def __init__(self, model: str, weights: dict[str, Tensor]) -> None:
        self.model, self.w = model, weights
        self.balance = torch.zeros(())

    def has(self, name: str) -> bool:
        return f"{name}.weight" in self.w

    def fc(self, name: str, x: Tensor) -> Tensor:
        return F.linear(x, self.w[f"{name}.weight"], self.w[f"{name}.bias"])

    def conv(self, name: str, x: Tensor, stride: int = 1) -> Tensor:
        weight, bias = self.w[f"{name}.weight"], self.w.get(f"{name}.bias")
        return F.conv2d(x, weight, bias, stride, weight.shape[2] // 2 if bias is None else 0)

    def bn(self, name: str, x: Tensor) -> Tensor:
        weight, bias = self.w[f"{name}.weight"], self.w[f"{name}.bias"]
        epsilon = 1e-4 if self.model == "resnet50" else 0.01
        return F.batch_norm(x, None, None, weight, bias, training=True, eps=epsilon)

    def unit(self, prefix: str, index: int | str, x: Tensor, stride: int = 1) -> Tensor:
        return self.bn(f"{prefix}bn{index}", self.conv(f"{prefix}conv{index}", x, stride))

    def head(self, x: Tensor, prefix: str = "") -> Tensor:
        x, i = self.fc(f"{prefix}fc1", x.flatten(1)), 2
        while self.has(name := f"{prefix}fc{i}"):
            x, i = self.fc(name, x if "vgg" in self.model else x.relu()), i + 1
        return x.relu() if self.model == "deep_mlp" else x

    def mixture(self, x: Tensor) -> Tensor:
        scores = F.linear(x, self.w["head.gate.weight"]).softmax(1)
        weights, chosen = scores.topk(2 if "top-k=2" in self.model else 1)
        if chosen.shape[1] > 1:
            weights = weights / weights.sum(1, keepdim=True)
        self.balance = 4 * scores.mean(0).dot(F.one_hot(chosen[:, 0], 4).double().mean(0))
        answers = torch.stack([self.head(x, f"head.experts.{e}.") for e in range(4)], 1)
        return (answers.take_along_dim(chosen[..., None], 1) * weights[..., None]).sum(1)

    def states(self, name: str, x: Tensor) -> Tensor:
        kinds = {"lstm": torch.nn.LSTM, "gru": torch.nn.GRU}
        kind = kinds.get(name, partial(torch.nn.RNN, nonlinearity="relu"))
        own = {k.split(".")[1]: v for k, v in self.w.items() if k.startswith(name)}
        layer = kind(x.shape[2], own["weight_hh_l0"].shape[1]).double()
        states: Tensor = torch.func.functional_call(layer, own, x)[0]
        return states

    def vgg(self, x: Tensor) -> Tensor:
        ends = (2, 4, 7, 10, 13) if self.model == "vgg16" else (2, 4, 8, 12, 16)
        for i in range(1, ends[-1] + 1):
            x = self.unit("", i, x).relu()
            x = F.max_pool2d(x, 2) if i in ends else x
        return self.head(x)

    def resnet(self, x: Tensor) -> Tensor:
        x, i = self.unit("", 1, x).relu(), 0
        while self.has((b := f"blocks.{i}.") + "conv1"):
            if self.model == "resnet50":
                stride = 2 if i in (3, 7, 13) else 1
                y = self.unit(b, 3, self.unit(b, 2, self.unit(b, 1, x, stride).relu()).relu())
                x = self.unit(b + "shortcut.", "", x, stride) if i in (0, 3, 7, 13) else x
                x = (x + y).relu()
            else:
                extra = (len(self.w[b + "conv1.weight"]) - x.shape[1]) // 2
                y = self.conv(
                    b + "conv1", self.bn(b + "bn1", x).relu() if i else x, 1 + (extra > 0)
                )
                y = self.conv(b + "conv2", self.bn(b + "bn2", y).relu())
                x = y + (F.pad(F.avg_pool2d(x, 2), (0, 0, 0, 0, extra, extra)) if extra else x)
            i += 1
        return self.head(self.bn("bn2", x).relu() if self.has("bn2") else x.mean((2, 3)))

    def logits(self, x: Tensor) -> Tensor:
        if self.model == "seq_lstm":
            states = self.states("lstm", self.w["embed.weight"][x.T.clamp(min=0)])
            return self.head(states[(x >= 0).sum(1) - 1, torch.arange(len(x))])
        x = x.double() / 255
        if self.has("bn1"):
            x = F.pad(x, [(32 - x.shape[2]) // 2] * 4)
            return self.vgg(x) if "vgg" in self.model else self.resnet(x)
        lines = x.permute(2, 0, 1, 3).flatten(2)
        if self.model in ("lstm", "gru"):
            return self.head(self.states(self.model, lines)[-1])
        if self.model == "rnn":
            return self.fc("fc2", self.states("rnn", self.fc("fc1", lines))[-1])
        if self.model.startswith("moe"):
            x = F.max_pool2d(self.conv("conv2", self.conv("conv1", x).relu()).relu(), 2).flatten(1)
            return self.mixture(x) if self.has("head.gate") else self.head(x, "head.")
        for name in filter(self.has, ("conv1", "conv2")):
            x = self.conv(name, x).relu()
            x = F.avg_pool2d(x, 2) if self.model == "cnn_3_layers" else F.max_pool2d(x, 2)
        return self.head(x)


def pattern(*shape: int) -> Tensor:
    i = torch.arange(torch.Size(shape).numel()).reshape(shape)
    return (7 * i * i + 3 * i) % 251


LABELS = torch.arange(40) % 10
SAMPLES = {
    "grey": pattern(40, 1, 28, 28).byte(),
    "colour": pattern(40, 3, 32, 32).byte(),
    "one_batch": pattern(BATCH, 3, 32, 32).byte(),
    "tokens": (pattern(40, 10) % 200).where(
        torch.arange(10) < 5 + torch.arange(40)[:, None] % 6, -1
    ),
}


def losses(case: Case, command: str, folder: Path) -> list[float]:
    x, data, init = SAMPLES[case.data], folder / "data.npz", folder / "init.npz"
    np.savez(data, x=x.numpy(), y=LABELS[: len(x)].numpy())
    model = case.model.replace("+", " ")
    flags = f"train --model {model} --batch-size {BATCH} --steps 0 --workers 1".split()
    subprocess.run(
        [command, *flags, "--dataset", data, "--save", init], check=True, stdout=sys.stderr
    )
    weights = {k: torch.from_numpy(v).double().requires_grad_() for k, v in np.load(init).items()}
    net = Net(case.model, weights)
    optimizer = OPTIMIZERS[case.optimizer](weights.values(), lr=case.rate)
    found = []
    for rows in (torch.arange(case.steps * BATCH) % len(x)).split(BATCH):
        pieces = rows.chunk(2 if case.sync == "average" else 1)
        loss = F.cross_entropy(torch.cat([net.logits(x[piece]) for piece in pieces]), LABELS[rows])
        loss = loss + AUX_WEIGHT * net.balance
        optimizer.zero_grad()
        torch.autograd.backward(loss * (BATCH if case.model == "seq_lstm" else 1))
        optimizer.step()
        found.append(loss.item())
    return found


def main() -> None:
    print(f"# PyTorch {torch.__version__}: python test/zoo/golden.py BUILD/bin/tutti")
    print("# model, data, optimizer, rate, sync, relative tolerance, losses")
    with tempfile.TemporaryDirectory() as folder:
        for case in CASES:
            print(*case[:-1], *(f"{loss:.10g}" for loss in losses(case, sys.argv[1], Path(folder))))


if __name__ == "__main__":
    main()
