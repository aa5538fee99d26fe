"""Ops that work element by element. PyTorch promotes their operands to the result's dtype."""

import math
import operator
from collections.abc import Callable
from typing import Any

import numpy as np

from ... import _core as tt
from ..._core import Expr
from .table import Operand, aligned, aten, current, lowers, operand, operands, prims


def _named(name: str) -> list[Any]:
    return [getattr(space, name) for space in (aten, prims) if hasattr(space, name)]


def _unary(name: str, op: Callable[[Expr], Expr]) -> None:
    lowers(*_named(name))(lambda x: op(*operands(x)))


def _binary(name: str, op: Callable[[Any, Any], Expr], on_bools: Any = None) -> None:
    lowers(*_named(name))(
        lambda a, b: (on_bools if on_bools and current().dtype().kind == "b" else op)(
            *operands(a, b)
        )
    )


def _unless_integer(op: Callable[[Expr], Expr]) -> Callable[[Expr], Expr]:
    return lambda x: op(x) if x.dtype.kind == "f" else x


for _name in (
    "abs acos acosh asin asinh atan atanh cos cosh erf erfc exp exp2 expm1 lgamma log log10 log1p "
    "log2 relu rsqrt sigmoid silu sin sinh sqrt tan tanh"
).split():
    _unary(_name, getattr(tt, _name))
for _name in ("ceil", "floor", "round", "trunc"):
    _unary(_name, _unless_integer(getattr(tt, _name)))
_unary("neg", operator.neg)
_unary("reciprocal", lambda x: 1 / x)
_unary("sign", lambda x: x if x.dtype == bool else tt.where(x != x, 0, tt.sign(x)))
_unary("bitwise_not", lambda x: ~x if x.dtype == bool else -x - 1)
_unary("logical_not", operator.invert)
_unary("mish", lambda x: x * tt.tanh(tt.softplus(x)))
_unary("log_sigmoid", lambda x: -tt.softplus(-x))
_unary("hardswish", lambda x: tt.where(x <= -3, 0, tt.where(x >= 3, x, x * (x + 3) / 6)))
_unary("hardsigmoid", lambda x: tt.where(x <= -3, 0, tt.where(x >= 3, 1, x / 6 + 0.5)))

for _name in (
    "atan2",
    "hypot",
    "copysign",
    "maximum",
    "minimum",
    "logical_and",
    "logical_or",
    "logical_xor",
):
    _binary(_name, getattr(tt, _name))
_binary("mul", operator.mul, tt.logical_and)


@lowers(aten.round.decimals)
def _round(x: Expr, *, decimals: int) -> Expr:
    return (
        tt.round(x * 10.0**decimals) / 10.0**decimals
        if decimals >= 0
        else tt.round(x / 10.0**-decimals) * 10.0**-decimals
    )


@lowers(*_named("pow"))
def _pow(base: Operand, exponent: Operand) -> Expr:
    a, b = operands(base, exponent)
    return a * a * a if isinstance(b, (int, float)) and b == 3 else tt.pow(a, b)


@lowers(aten.add.Tensor, aten.add.Scalar, prims.add)
def _add(a: Operand, b: Operand, *, alpha: Any = 1) -> Expr:
    x, y, scale = operands(a, b, alpha)
    return (
        x | (y & scale)
        if current().dtype().kind == "b"
        else x + (y if isinstance(scale, (int, float)) and scale == 1 else y * scale)
    )


@lowers(aten.sub.Tensor, aten.sub.Scalar, prims.sub)
def _subtract(a: Operand, b: Operand, *, alpha: Any = 1) -> Expr:
    x, y, scale = operands(a, b, alpha)
    return x - (y if isinstance(scale, (int, float)) and scale == 1 else y * scale)


def _truncated_remainder(a: Any, b: Any) -> Expr:
    return (
        tt.fmod(a, b)
        if current().dtype().kind == "f"
        else tt.sign(operand(a, current().dtype(), True)) * (abs(a) % abs(b))
    )


def _floored_remainder(a: Any, b: Any) -> Expr:
    if current().dtype().kind != "f":
        return tt.remainder(a, b)
    rest = tt.fmod(a, b)
    return tt.where((rest != 0) & ((rest < 0) != (b < 0)), rest + b, rest)


_binary("fmod", _truncated_remainder)
_binary("remainder", _floored_remainder)


@lowers(aten.div, prims.div)
def _divide(a: Operand, b: Operand, *, rounding_mode: str | None = None) -> Expr:
    x, y = operands(a, b)
    if current().dtype().kind != "f":
        return tt.floor_divide(x if rounding_mode == "floor" else x - _truncated_remainder(x, y), y)
    if rounding_mode == "floor":  # As in Python, 1 // 0.1 is 9.
        return tt.where(tt.isfinite(x / y), tt.round((x - _floored_remainder(x, y)) / y), x / y)
    return tt.trunc(x / y) if rounding_mode else x / y


def _comparison(name: str, op: Callable[[Any, Any], Expr]) -> None:
    def compare(a: Operand, b: Operand) -> Expr:
        dtype = current().common_dtype()
        return op(*operands(a, b, dtype=dtype))

    lowers(*_named(name))(compare)


for _name in ("eq", "ne", "lt", "le", "gt", "ge"):
    _comparison(_name, getattr(operator, _name))


def _bitwise(name: str, op: Callable[[Any, Any], Expr]) -> None:
    def on_integers(a: Any, b: Any) -> Expr:
        """tutti has no ops on bits, so this splits each operand. The last weight is the sign."""
        dtype = current().dtype()
        weights = (1 << np.arange(8 * dtype.itemsize)).astype(dtype)
        bits = [operand(each, dtype, True)[..., None] for each in (a, b)]
        bits = [
            tt.where(weights < 0, each < 0, each // np.abs(weights).clip(1) % 2 == 1)
            for each in bits
        ]
        return tt.where(op(*bits), weights, 0).sum(-1)

    _binary(name, on_integers, op)


_bitwise("bitwise_and", tt.logical_and)
_bitwise("bitwise_or", tt.logical_or)
_bitwise("bitwise_xor", tt.logical_xor)


def _test(name: str, op: Callable[[Expr], Expr], of_integers: bool) -> None:
    lowers(*_named(name))(
        lambda x: op(x) if x.dtype.kind == "f" else tt.full(x.shape, of_integers, bool)
    )


_test("isnan", tt.isnan, False)
_test("isinf", tt.isinf, False)
_test("isfinite", tt.isfinite, True)
lowers(*_named("signbit"))(
    lambda x: tt.copysign(1, x) < 0 if x.dtype.kind == "f" else x.astype(np.int64) < 0
)


@lowers(aten.where.self, prims.where)
def _where(test: Expr, yes: Operand, no: Operand) -> Expr:
    return tt.where(*aligned(test.astype(bool), *operands(yes, no)))


@lowers(aten.clamp)
def _clamp(x: Expr, low: Operand | None, high: Operand | None) -> Expr:
    if isinstance(low, Expr) or isinstance(high, Expr) or x.dtype == bool:
        x = x if low is None else tt.maximum(*operands(x, low))
        return x if high is None else tt.minimum(*operands(x, high))
    dtype = current().dtype()
    return x.astype(dtype).clip(
        *(bound if bound is None else operand(bound, dtype) for bound in (low, high))
    )


# PyTorch's decompositions of these have the right values, but not the right gradients everywhere.


@lowers(aten.hardtanh)
def _hardtanh(x: Expr, low: float, high: float) -> Expr:
    return tt.where(x <= operand(low, x.dtype), low, tt.where(x >= operand(high, x.dtype), high, x))


@lowers(aten.gelu)
def _gelu(x: Expr, *, approximate: str) -> Expr:
    return tt.gelu_tanh(x) if approximate == "tanh" else tt.gelu(x)


@lowers(aten.softplus)
def _softplus(x: Expr, beta: float, threshold: float) -> Expr:
    return tt.where(x * beta > threshold, x, tt.softplus(x * beta) / beta)


@lowers(aten.elu)
def _elu(x: Expr, alpha: float, scale: float, input_scale: float) -> Expr:
    return tt.where(
        x > 0, x * scale, tt.expm1(tt.where(x > 0, 0, x) * input_scale) * (alpha * scale)
    )


@lowers(aten.logaddexp)
def _logaddexp(a: Expr, b: Expr) -> Expr:
    return tt.logsumexp(
        tt.stack([tt.broadcast_to(each, current().shape()) for each in operands(a, b)], -1), -1
    )


@lowers(aten.sinc)
def _sinc(x: Expr) -> Expr:
    angle = operand(x, current().dtype()) * math.pi
    safe = tt.where(angle == 0, 1, angle)
    return tt.where(angle == 0, 1, tt.sin(safe) / safe)


_binary("fmax", lambda a, b: tt.where((a >= b) | (b != b), a, b))
_binary("fmin", lambda a, b: tt.where((a <= b) | (b != b), a, b))
_unary("angle", lambda x: tt.where(x < 0, math.pi, tt.where(x != x, tt.stop_gradient(x), 0)))
_unary("digamma", lambda x: tt.where(x == 0, -1 / x, tt.grad(tt.lgamma(x).sum(), x)))


def _erf_inverse(x: Expr) -> Expr:
    """Winitzki's estimate, then Newton's steps, of which the last gives the gradient."""
    goal = x.astype(np.float64)
    inside = tt.where(abs(goal) < 1, goal, 0)
    rest = tt.log1p(-tt.square(inside))
    middle = 2 / (math.pi * 0.147) + rest / 2
    y = tt.sign(inside) * tt.sqrt((tt.sqrt(tt.square(middle) - rest / 0.147) - middle).clip(0))
    for _ in range(4):
        y = tt.stop_gradient(y)
        y = y - (tt.erf(y) - inside) * (math.sqrt(math.pi) / 2) * tt.exp(tt.square(y))
    return tt.where(
        abs(goal) < 1, y, tt.where(abs(goal) == 1, tt.stop_gradient(goal * math.inf), math.nan)
    )


_unary("erfinv", _erf_inverse)
