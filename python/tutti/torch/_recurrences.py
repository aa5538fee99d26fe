"""Captures RNN, LSTM and GRU as one op for each layer and direction.

PyTorch's own ops unroll their loops when they are traced, which would fix the length.
"""

import functools
from typing import Any

import torch
from torch import Tensor

from .._errors import Error
from .._lines import users_line


@torch.library.custom_op("tutti::recurrence", mutates_args=())  # type: ignore[untyped-decorator]
def recurrence(inputs: Tensor, weights: Tensor, bias: Tensor | None, h: Tensor, c: Tensor | None,
               cell: str, reverse: bool) -> tuple[Tensor, Tensor, Tensor]:
    """Stands for tutti.recurrence in a graph."""
    raise Error("tutti::recurrence runs only on a team")


@recurrence.register_fake  # type: ignore[untyped-decorator]
def _(inputs: Tensor, weights: Tensor, bias: Tensor | None, h: Tensor, c: Tensor | None, cell: str,
      reverse: bool) -> tuple[Tensor, Tensor, Tensor]:
    return h.new_empty(inputs.shape[0], *h.shape), h.new_empty(h.shape), h.new_empty(h.shape)


# Autograd must see the op, to tell which parameters a loss reaches. It never runs backward.
recurrence.register_autograd(lambda *_: None)


def _layers(cell: str, x: Tensor, first: Any, parameters: list[Tensor], has_biases: bool, layers: int,
            dropout: float, training: bool, bidirectional: bool, batch_first: bool) -> tuple[Tensor, ...]:
    ways, each = 1 + bidirectional, 4 if has_biases else 2
    if not isinstance(has_biases, bool) or len(parameters) != layers * ways * each:
        raise Error(f"{users_line()}: tutti runs no packed sequences and no proj_size; pass a padded tensor")
    h, c = first if cell == "lstm" else (first, None)
    x, finals = x.transpose(0, 1) if batch_first else x, []
    for layer in range(layers):
        x = torch.dropout(x, dropout, training) if layer else x
        results = []
        for at in range(layer * ways, (layer + 1) * ways):
            weight_ih, weight_hh, *biases = parameters[at * each:(at + 1) * each]
            bias_ih, bias_hh = biases or (None, None)
            if biases and cell != "gru":  # Only a GRU's gate comes between its two biases.
                bias_ih, bias_hh = bias_ih + bias_hh, None
            results.append(recurrence(torch.nn.functional.linear(x, weight_ih, bias_ih), weight_hh, bias_hh,
                                      h[at], None if c is None else c[at], cell, at % ways == 1))
        x = torch.cat([states for states, _, _ in results], 2)
        finals += results
    last = [torch.stack([result[part] for result in finals]) for part in (1, 2)[:1 + (cell == "lstm")]]
    return x.transpose(0, 1) if batch_first else x, *last


REPLACEMENTS = {function: functools.partial(_layers, cell) for function, cell in
                [(torch.lstm, "lstm"), (torch.gru, "gru"), (torch.rnn_tanh, "tanh"), (torch.rnn_relu, "relu")]}
