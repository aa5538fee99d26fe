"""Ops along axes: reductions, running totals, sorting and softmax."""

import math
from collections.abc import Callable
from typing import Any

import numpy as np

from ... import _core as tt
from ..._core import Expr
from .table import aten, current, fixed, lowers, operand, prims, shaped, with_an_axis

Axes = int | list[int] | None


def axes_of(x: Expr, axes: Axes) -> list[int]:
    """For most of PyTorch's reductions, an empty list means every axis."""
    if x.ndim == 0 or axes is None or axes == []:
        return list(range(x.ndim))
    return [axis % x.ndim for axis in ([axes] if isinstance(axes, int) else axes)]


def _count(x: Expr, axes: list[int]) -> Any:
    return operand(math.prod(x.shape[axis] for axis in axes), x.dtype, True)


def _reduction(op: Callable[..., Expr], *targets: Any) -> None:
    @lowers(*targets)
    def reduce(
        x: Expr, axes: Axes = None, keepdim: bool = False, *, output_dtype: Any = None
    ) -> Expr:
        return op(x.astype(current().dtype()), axes_of(x, axes), keepdim)


_reduction(tt.sum, aten.sum.default, aten.sum.dim_IntList, prims.sum)
_reduction(tt.prod, aten.prod.default, aten.prod.dim_int, prims.prod)
_reduction(tt.mean, aten.mean.default, aten.mean.dim)
_reduction(tt.max, aten.amax, aten.max.default, prims.amax)
_reduction(tt.min, aten.amin, aten.min.default, prims.amin)
_reduction(tt.logsumexp, aten.logsumexp.default)


def _logical(op: Callable[..., Expr], target: Any) -> None:
    lowers(target.default, target.dim, target.dims)(
        lambda x, axes=None, keepdim=False: op(x, [] if axes == [] else axes_of(x, axes), keepdim)
    )


_logical(tt.any, aten.any)
_logical(tt.all, aten.all)


def safe_root(x: Expr, order: float = 2) -> Expr:
    """Returns the root, with PyTorch's gradient of 0 at 0."""
    safe = tt.where(x == 0, 1, x)
    return tt.where(x == 0, 0, tt.sqrt(safe) if order == 2 else safe ** (1 / order))


@lowers(aten.var.correction)
def _var(x: Expr, axes: Axes, *, correction: float | None, keepdim: bool) -> Expr:
    axes = axes_of(x, axes)
    squares = tt.square(x - x.mean(axes, True)).sum(axes, keepdim)
    return squares / tt.maximum(_count(x, axes) - (1 if correction is None else correction), 0)


@lowers(aten.std.correction)
def _std(x: Expr, axes: Axes, *, correction: float | None, keepdim: bool) -> Expr:
    return safe_root(_var(x, axes, correction=correction, keepdim=keepdim))


def _with_mean(op: Callable[..., Expr], target: Any) -> None:
    lowers(target.correction)(
        lambda x, axes, *, correction, keepdim: (
            op(x, axes, correction=correction, keepdim=keepdim),
            x.mean(axes_of(x, axes), keepdim),
        )
    )


_with_mean(_var, aten.var_mean)
_with_mean(_std, aten.std_mean)


@lowers(aten.linalg_vector_norm)
def vector_norm(x: Expr, order: float, axes: Axes, keepdim: bool) -> Expr:
    x, axes = x.astype(current().dtype()), axes_of(x, axes)
    if math.isinf(order):
        return (tt.max if order > 0 else tt.min)(abs(x), axes, keepdim)
    if order in (0, 1):
        return (abs(x) if order else (x != 0).astype(x.dtype)).sum(axes, keepdim)
    if order == 2:
        return safe_root(tt.square(x).sum(axes, keepdim))
    powers = tt.where(x == 0, 0 if order > 0 else math.inf, abs(tt.where(x == 0, 1, x)) ** order)
    total = powers.sum(axes, keepdim)
    return safe_root(total, order) if order > 0 else total ** (1 / order)


def _extreme(position_of: Callable[..., Expr], of_position: Any, of_both: Any) -> None:
    @lowers(of_position)
    def position(x: Expr, axis: int | None, keepdim: bool) -> Expr:
        return shaped(position_of(with_an_axis(x), axis))

    @lowers(of_both)
    def both(x: Expr, axis: int, keepdim: bool) -> tuple[Expr, Expr]:
        at = position_of(with_an_axis(x), axis, True)  # Only this one gets the gradient.
        return shaped(tt.take_along_axis(with_an_axis(x), at, axis)), shaped(at)


_extreme(tt.argmax, aten.argmax, aten.max.dim)
_extreme(tt.argmin, aten.argmin, aten.min.dim)


def _along(op: Callable[[Expr, int], Expr], *targets: Any) -> None:
    lowers(*targets)(lambda x, axis: shaped(op(with_an_axis(x).astype(current().dtype()), axis)))


_along(tt.cumsum, aten.cumsum.default)
_along(tt.cumprod, aten.cumprod.default)
_along(tt.softmax, aten._softmax)
_along(tt.log_softmax, aten._log_softmax)


def _sorted(x: Expr, axis: int, descending: bool, keep: slice = slice(None)) -> tuple[Expr, Expr]:
    order = tt.argsort(with_an_axis(x), axis, descending)
    order = order if keep == slice(None) else tt.slice(order, axis, keep.start, keep.stop)
    return shaped(tt.take_along_axis(with_an_axis(x), order, axis)), shaped(order)


@lowers(aten.sort.default)
def _sort(x: Expr, axis: int, descending: bool) -> tuple[Expr, Expr]:
    return _sorted(x, axis, descending)


@lowers(aten.sort.stable)
def _stable_sort(x: Expr, *, stable: bool, dim: int, descending: bool) -> tuple[Expr, Expr]:
    return _sorted(x, dim, descending)


@lowers(aten.topk.default)
def _top_k(x: Expr, k: Any, axis: int, largest: bool, is_sorted: bool) -> tuple[Expr, Expr]:
    if largest and isinstance(k, int) and k > 0 and x.ndim > 0:
        return tt.top_k(x, k, axis)
    return _sorted(x, axis, largest, slice(0, k))


@lowers(aten.kthvalue.default)
def _kth_value(x: Expr, k: Any, axis: int, keepdim: bool) -> tuple[Expr, Expr]:
    return _sorted(x, axis, False, slice(k - 1, k))


@lowers(aten.median.dim)
def _median_along(x: Expr, axis: int, keepdim: bool) -> tuple[Expr, Expr]:
    x = with_an_axis(x)
    middle = (x.shape[axis] - 1) // 2
    at = tt.slice(tt.argsort(x, axis), axis, middle, middle + 1)
    at = tt.where((x != x).any(axis, True), (x != x).argmax(axis, True), at)
    return shaped(tt.take_along_axis(x, at, axis)), shaped(at)


@lowers(aten.median.default)
def _median(x: Expr) -> Expr:
    """Elements that equal the median share its gradient."""
    value = tt.stop_gradient(_median_along(x.reshape(-1), 0, False)[0])
    if x.dtype.kind != "f":
        return value
    return value + tt.where(
        (x == value) & tt.isfinite(x), x - tt.stop_gradient(x), 0
    ).sum() / tt.maximum((x == value).astype(x.dtype).sum(), 1)


def _running_extreme(target: Any, is_better: Callable[[Expr, Expr], Expr]) -> None:
    @lowers(target)
    def running(x: Expr, axis: int) -> tuple[Expr, Expr]:
        def step(best: list[Expr], now: list[Expr]) -> tuple[list[Expr], list[Expr]]:
            takes = is_better(now[0], best[0]) | (now[0] != now[0])
            best = [tt.where(takes, new, old) for new, old in zip(now, best)]
            return best, best[1:]

        lines = tt.stop_gradient(with_an_axis(x).swapaxes(0, axis))
        first = [lines[0], tt.full(lines.shape[1:], 0, np.int64)]
        at = tt.scan(step, first, [lines, tt.arange(fixed(lines.shape[0]))])[1][0].swapaxes(0, axis)
        return shaped(tt.take_along_axis(with_an_axis(x), at, axis)), shaped(at)


_running_extreme(aten.cummax.default, lambda new, old: new >= old)
_running_extreme(aten.cummin.default, lambda new, old: new <= old)


@lowers(aten._safe_softmax.default)
def _safe_softmax(x: Expr, axis: int) -> Expr:
    x = with_an_axis(x).astype(current().dtype())
    counts = (x != -math.inf).any(axis, True)
    return shaped(tt.where(counts, tt.softmax(tt.where(counts, x, 0), axis), 0))
