"""Ops that make values from nothing. Random numbers come from the team's seed."""

from typing import Any

import numpy as np
import torch

from ... import _core as tt
from ..._core import Expr
from .._tensors import HALVES
from .table import Operand, aten, current, fixed, lowers, operand, prims, shaped


def _filled(value: Operand) -> Expr:
    return tt.broadcast_to(operand(value, current().dtype(), True), current().shape())


lowers(
    aten.full.default, aten.full_like, aten.fill.Scalar, aten.fill.Tensor, prims.fill, prims.full
)(lambda _, value: _filled(value))
lowers(aten.scalar_tensor, prims.scalar_tensor)(lambda value: _filled(value))
lowers(
    aten.empty.memory_format,
    aten.empty_like,
    aten.empty_strided,
    aten.empty_permuted,
    prims.empty_strided,
)(lambda *_: _filled(0))


def _steps(start: Operand, step: Operand) -> Expr:
    dtype, (count,) = current().dtype(), current().shape()
    if all(isinstance(each, int) for each in (start, step)) and (start, step) == (0, 1):
        return tt.arange(count)
    wide = np.float64 if dtype.kind == "f" else np.int64
    return tt.arange(count, dtype=wide) * operand(step, wide) + operand(start, wide)


lowers(aten.arange.default)(lambda end: _steps(0, 1))
lowers(aten.arange.start, aten.arange.start_step)(lambda start, end, step=1: _steps(start, step))
lowers(prims.iota)(lambda length, *, start, step: _steps(start, step))


def _uniform() -> Expr:
    return tt.uniform(
        current().shape(), np.float64 if current().dtype() == np.float64 else np.float32
    )


def _normal() -> Expr:
    return tt.normal(current().shape(), current().dtype())


def _storable_uniform() -> Expr:
    """In 16 bits, a number that is rounded only afterwards could become 1."""
    dtype = current().node.meta["val"].dtype
    if dtype not in HALVES:
        return _uniform()
    step: float = torch.finfo(dtype).eps / 2
    return tt.floor(_uniform() / step) * step


lowers(aten.rand.default, aten.rand_like.default)(lambda _: _storable_uniform())
lowers(aten.randn.default, aten.randn_like.default)(lambda _: _normal())
lowers(aten.uniform.default)(lambda _, low, high: _storable_uniform() * (high - low) + low)
lowers(aten.normal_functional.default)(lambda _, mean, deviation: _normal() * deviation + mean)
lowers(aten.normal.Tensor_Tensor, aten.normal.Tensor_float, aten.normal.float_Tensor)(
    lambda mean, deviation: tt.stop_gradient(_normal() * deviation + mean)
)
lowers(aten.exponential.default)(lambda _, rate: -tt.log1p(-_uniform()).clip(None, -1e-30) / rate)
lowers(aten.bernoulli.default)(lambda chances: _uniform() < chances)
lowers(aten.bernoulli.p, aten.bernoulli.Tensor)(
    lambda _, chance: (draws := _uniform()) < operand(chance, draws.dtype)
)
lowers(aten.randint.default)(lambda high, size: tt.randint(0, fixed(high), size))
lowers(aten.randint.low)(lambda low, high, size: tt.randint(fixed(low), fixed(high), size))
lowers(aten.randperm.default)(lambda count: tt.argsort(tt.uniform(count, np.float64)))


@lowers(aten.multinomial.default)
def _multinomial(weights: Expr, count: Any, replacement: bool) -> Expr:
    logits = tt.log(weights)
    if replacement or count == 1:
        return shaped(
            tt.categorical(
                tt.broadcast_to(logits[..., None, :], (*current().shape(), weights.shape[-1]))
            )
        )
    return tt.top_k(
        logits - tt.log(-tt.log(tt.uniform(weights.shape, weights.dtype))), fixed(count)
    ).indices
