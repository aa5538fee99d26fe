"""Norms, dropout, recurrences and losses."""

import math
from typing import Any

import numpy as np
import torch

from ... import _core as tt
from ..._core import Expr
from .. import _custom_ops  # noqa: F401
from .table import aten, current, lowers, move_axis, operand, shaped


def _normalized(
    op: Any, x: Expr, shape: list[Any], weight: Expr | None, bias: Expr | None, epsilon: float
) -> Expr:
    if len(shape) > 1 and weight is None and bias is None:
        return shaped(op(x.flatten(-len(shape)), epsilon=epsilon))
    return shaped(op(x, weight, bias, epsilon))


@lowers(aten.layer_norm.default)
def _layer_norm(
    x: Expr, shape: list[Any], weight: Expr | None, bias: Expr | None, epsilon: float
) -> Expr:
    return _normalized(tt.layer_norm, x, shape, weight, bias, epsilon)


@lowers(aten.rms_norm.default)
def _rms_norm(x: Expr, shape: list[Any], weight: Expr | None, epsilon: float | None) -> Expr:
    return _normalized(
        tt.rms_norm,
        x,
        shape,
        weight,
        None,
        float(np.finfo(x.dtype).eps) if epsilon is None else epsilon,
    )


@lowers(aten.group_norm.default)
def _group_norm(
    x: Expr, groups: int, weight: Expr | None, bias: Expr | None, epsilon: float, cudnn: bool
) -> Expr:
    return tt.group_norm(x, groups, weight, bias, epsilon)


def _finish(
    centred: Expr, scale: Expr, weight: Expr | None, bias: Expr | None, offset: Expr | None = None
) -> Expr:
    def spread(each: Expr) -> Expr:
        return each.reshape(each.shape[0], *[1] * (centred.ndim - 2))

    scale = scale if weight is None else scale * weight
    shift = bias if offset is None else -offset * scale if bias is None else bias - offset * scale
    return centred * spread(scale) if shift is None else centred * spread(scale) + spread(shift)


@lowers(aten._native_batch_norm_legit_no_training.default)
def _batch_norm_in_evaluation(
    x: Expr,
    weight: Expr | None,
    bias: Expr | None,
    mean: Expr,
    variance: Expr,
    momentum: float,
    epsilon: float,
) -> tuple[Expr, ...]:
    centred, nothing = x - mean.reshape(mean.shape[0], *[1] * (x.ndim - 2)), tt.full(0, 0)
    return _finish(centred, 1 / tt.sqrt(variance + epsilon), weight, bias), nothing, nothing


@lowers(aten._native_batch_norm_legit_functional.default)
def _batch_norm(
    x: Expr,
    weight: Expr | None,
    bias: Expr | None,
    old_mean: Any,
    old_variance: Any,
    training: bool,
    momentum: Any,
    epsilon: float,
) -> tuple[Any, ...]:
    """The statistics are the whole batch's. nn/normalization.cpp derives this form of them."""
    if not training:
        return (
            *_batch_norm_in_evaluation(x, weight, bias, old_mean, old_variance, 0, epsilon),
            old_mean,
            old_variance,
        )
    others = [0, *range(2, x.ndim)]
    count = operand(math.prod(x.shape[axis] for axis in others), x.dtype, True)
    centre = tt.stop_gradient(x.sum(others) / count)
    centred = x - centre.reshape(centre.shape[0], *[1] * (x.ndim - 2))
    offset = centred.sum(others) / count
    variance = (tt.square(centred).sum(others) / count - tt.square(offset)).clip(0)
    mean, scale = centre + offset, 1 / tt.sqrt(variance + epsilon)
    results = _finish(centred, scale, weight, bias, offset), mean, scale
    if old_mean is None:
        return results
    share = operand(momentum, x.dtype)
    return (
        *results,
        old_mean * (1 - share) + mean * share,
        old_variance * (1 - share) + variance * (count / (count - 1)) * share,
    )


lowers(aten._native_batch_norm_legit.no_stats)(
    lambda x, weight, bias, training, momentum, epsilon: _batch_norm(
        x, weight, bias, None, None, True, 0, epsilon
    )
)


@lowers(aten.native_dropout.default)
def _dropout(x: Expr, probability: float, training: bool | None) -> tuple[Expr, None]:
    return x if training is False else tt.zeros_like(x) if probability == 1 else tt.dropout(
        x, probability
    ), None


@lowers(torch.ops.tutti.recurrence.default)
def _recurrence(
    inputs: Expr,
    weights: Expr,
    bias: Expr | None,
    h: Expr,
    c: Expr | None,
    cell: Any,
    reverse: bool,
) -> tuple[Any, ...]:
    def is_zero(node: Any) -> bool:
        if node.target is aten.select.int:
            return is_zero(node.args[0])
        return node.target is aten.full.default and node.args[1] == 0

    # Without a first state, and going forward, tutti has a faster kernel.
    firsts: dict[str, Any] = {
        name: value
        for name, value, node in zip("hc", (h, c), current().node.args[3:5])
        if value is not None and not is_zero(node)
    }
    states, last, last_c = tt.recurrence(
        tt.flip(inputs, 0) if reverse else inputs, weights, cell, bias=bias, **firsts
    )
    return tt.flip(states, 0) if reverse else states, last, last if last_c is None else last_c


@lowers(torch.ops.tutti.cross_entropy.default)
def _cross_entropy(
    logits: Expr, targets: Expr, weights: Expr | None, reduction: int, ignore: int, smoothing: float
) -> Expr:
    are_labels = targets.ndim < logits.ndim or targets.dtype.kind != "f"
    if logits.ndim > 1:
        logits, targets = (
            move_axis(logits, 1, -1),
            targets if are_labels else move_axis(targets, 1, -1),
        )
    targets = (
        targets.astype(np.int64).reshape(logits.shape[:-1])
        if are_labels
        else targets.astype(logits.dtype)
    )
    losses = tt.cross_entropy(
        logits,
        targets,
        ignore=ignore if are_labels else None,
        weights=weights,
        smoothing=smoothing,
        mean=reduction == 1,
    )
    return losses.sum() if reduction == 2 else losses


@lowers(aten.binary_cross_entropy.default)
def _binary_cross_entropy(
    chances: Expr, targets: Expr, weights: Expr | None, reduction: int
) -> Expr:
    """PyTorch bounds the logarithms at -100, and the divisor of the gradient at 1e-12."""
    held = tt.stop_gradient(chances)
    values = (targets - 1) * tt.log1p(-held).clip(-100) - targets * tt.log(held).clip(-100)
    losses = values + (chances - held) * tt.stop_gradient(
        (held - targets) / ((1 - held) * held).clip(1e-12)
    )
    losses = losses if weights is None else losses * weights
    return (losses, losses.mean(), losses.sum())[reduction]
