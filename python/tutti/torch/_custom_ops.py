"""Ops of our own, which stand in a graph for those of PyTorch's that export does not keep whole.

PyTorch's RNN, LSTM and GRU unroll their loops when they are traced, which would fix the length. Its
cross entropy, if it is kept whole and sizes vary, is given one result whatever its reduction.
"""

import functools
from typing import Any

import torch
from torch import Tensor

from .._errors import Error


@torch.library.custom_op("tutti::recurrence", mutates_args=())  # type: ignore[untyped-decorator]
def recurrence(
    inputs: Tensor,
    weights: Tensor,
    bias: Tensor | None,
    h: Tensor,
    c: Tensor | None,
    cell: str,
    reverse: bool,
) -> tuple[Tensor, Tensor, Tensor]:
    """Stands for tutti.recurrence in a graph."""
    raise Error("tutti::recurrence runs only on a team")


@recurrence.register_fake  # type: ignore[untyped-decorator]
def _(
    inputs: Tensor,
    weights: Tensor,
    bias: Tensor | None,
    h: Tensor,
    c: Tensor | None,
    cell: str,
    reverse: bool,
) -> tuple[Tensor, Tensor, Tensor]:
    return h.new_empty(inputs.shape[0], *h.shape), h.new_empty(h.shape), h.new_empty(h.shape)


# Autograd must see the op, to tell which parameters a loss reaches. It never runs backward.
recurrence.register_autograd(lambda *_: None)


def _layers(
    cell: str,
    x: Tensor,
    first: Any,
    parameters: list[Tensor],
    has_biases: bool,
    layers: int,
    dropout: float,
    training: bool,
    bidirectional: bool,
    batch_first: bool,
) -> tuple[Tensor, ...]:
    ways, each = 1 + bidirectional, 4 if has_biases else 2
    if not isinstance(has_biases, bool) or len(parameters) != layers * ways * each:
        raise Error("tutti runs no packed sequences and no proj_size; pass a padded tensor")
    h, c = first if cell == "lstm" else (first, None)
    x, finals = x.transpose(0, 1) if batch_first else x, []
    for layer in range(layers):
        x = torch.dropout(x, dropout, training) if layer else x
        results = []
        for at in range(layer * ways, (layer + 1) * ways):
            weight_ih, weight_hh, *biases = parameters[at * each : (at + 1) * each]
            bias_ih, bias_hh = biases or (None, None)
            if biases and cell != "gru":  # Only a GRU's gate comes between its two biases.
                bias_ih, bias_hh = biases[0] + biases[1], None
            results.append(
                recurrence(
                    torch.nn.functional.linear(x, weight_ih, bias_ih),
                    weight_hh,
                    bias_hh,
                    h[at],
                    None if c is None else c[at],
                    cell,
                    at % ways == 1,
                )
            )
        x = torch.cat([states for states, _, _ in results], 2)
        finals += results
    last = [
        torch.stack([result[part] for result in finals]) for part in (1, 2)[: 1 + (cell == "lstm")]
    ]
    return x.transpose(0, 1) if batch_first else x, *last


@torch.library.custom_op("tutti::cross_entropy", mutates_args=())  # type: ignore[untyped-decorator]
def cross_entropy(
    logits: Tensor,
    targets: Tensor,
    weights: Tensor | None,
    reduction: int,
    ignore: int,
    smoothing: float,
) -> Tensor:
    """Stands for aten.cross_entropy_loss in a graph."""
    raise Error("tutti::cross_entropy runs only on a team")


@cross_entropy.register_fake  # type: ignore[untyped-decorator]
def _(
    logits: Tensor,
    targets: Tensor,
    weights: Tensor | None,
    reduction: int,
    ignore: int,
    smoothing: float,
) -> Tensor:
    return logits.new_empty(
        () if reduction or logits.dim() == 1 else (logits.shape[0], *logits.shape[2:])
    )


def _as_cross_entropy(
    logits: Tensor,
    targets: Tensor,
    weight: Tensor | None = None,
    reduction: int = 1,
    ignore_index: int = -100,
    label_smoothing: float = 0.0,
) -> Tensor:
    return cross_entropy(logits, targets, weight, reduction, ignore_index, label_smoothing)


# The first take the place of decompositions, and the second of Python's functions.
DECOMPOSITIONS = {torch.ops.aten.cross_entropy_loss.default: _as_cross_entropy}
REPLACEMENTS = {
    function: functools.partial(_layers, cell)
    for function, cell in [
        (torch.lstm, "lstm"),
        (torch.gru, "gru"),
        (torch.rnn_tanh, "tanh"),
        (torch.rnn_relu, "relu"),
    ]
}
