"""Ops that read or write at indices. One that is outside its axis fails the call."""

import functools
import math
from typing import Any

import numpy as np
from torch.fx import Node

from ... import _core as tt
from ..._core import Expr
from ..._errors import Error
from ..._indexing import pick
from .movement import part_of
from .table import Operand, aligned, aten, current, fixed, lowers, operand, shaped, with_an_axis

_KEEP_SIGN = (
    aten.view.default,
    aten.unsqueeze.default,
    aten.expand.default,
    aten.slice.Tensor,
    aten.alias.default,
    aten._to_copy.default,
    aten.clone.default,
    aten.add.Tensor,
    aten.mul.Tensor,
)


def _is_never_negative(value: Any) -> bool:
    """An index that is left unwrapped lets tutti see that each row picks from itself."""
    if not isinstance(value, Node):
        return isinstance(value, int) and value >= 0
    if value.target in _KEEP_SIGN and not value.kwargs.get("alpha"):
        return all(
            map(_is_never_negative, value.args[: 2 if value.target in _KEEP_SIGN[-2:] else 1])
        )
    if value.target is aten.arange.start_step:
        return all(map(_is_never_negative, (value.args[0], *value.args[2:3])))
    return value.target in (
        aten.arange.default,
        aten.sym_size.int,
        aten.argmax.default,
        aten.argmin.default,
    )


def _overwrite(x: Expr, indices: Expr, values: Any, axis: int) -> Expr:
    """Where an index repeats, PyTorch gives all its values the gradient, and tutti the last."""
    if not isinstance(values, Expr) or values.dtype.kind != "f":
        return tt.scatter(x, indices, values, axis)
    held = tt.stop_gradient(values)
    return tt.scatter_add(
        tt.scatter(x, indices, held, axis),
        indices,
        tt.where(tt.isfinite(held), values - held, 0),
        axis,
    )


def _arrays_by_axis(x: Expr, indices: list[Expr | None]) -> dict[int, Expr]:
    arrays = {}
    for axis, (index, node) in enumerate(zip(indices, current().node.args[1])):
        if index is not None and index.dtype.kind != "i":
            raise Error(
                "the shape of x[mask] depends on the mask's values; use torch.where or masked_fill"
            )
        if index is not None:
            index = index.astype(np.int64)
            arrays[axis] = (
                index
                if _is_never_negative(node)
                else tt.where(index < 0, index + x.shape[axis], index)
            )
    return dict(zip(arrays, aligned(*arrays.values())))


def _pick(x: Expr, arrays: dict[int, Expr]) -> Expr:
    return pick(x, arrays, in_place=max(arrays) - min(arrays) == len(arrays) - 1)


@lowers(aten.index.Tensor, aten._unsafe_index.Tensor)
def _index(x: Expr, indices: list[Expr | None]) -> Expr:
    return _pick(x, _arrays_by_axis(x, indices))


@lowers(aten.index_put, aten._unsafe_index_put)
def _index_put(x: Expr, indices: list[Expr | None], values: Expr, accumulate: bool) -> Expr:
    values = values.astype(x.dtype)
    *before, last = indices
    if (
        last is not None
        and last.dtype.kind != "i"
        and all(each is None for each in before)
        and all(
            extent == 1
            for extent in values.shape[: max(values.ndim - (x.ndim - len(before) - last.ndim), 0)]
        )
    ):
        mask = last.astype(bool).reshape(
            (1,) * len(before) + last.shape + (1,) * (x.ndim - len(before) - last.ndim)
        )
        return tt.where(mask, x + values if accumulate else values, x)
    places = _pick(tt.arange(x.size).reshape(x.shape), _arrays_by_axis(x, indices))
    values = tt.broadcast_to(
        values.reshape(values.shape[max(values.ndim - places.ndim, 0) :]), places.shape
    )
    return shaped(
        (tt.scatter_add if accumulate else _overwrite)(
            x.reshape(-1), places.reshape(-1), values.reshape(-1), 0
        )
    )


@lowers(aten.index_select.default)
def _index_select(x: Expr, axis: int, indices: Expr) -> Expr:
    return shaped(tt.take(with_an_axis(x), with_an_axis(indices), axis))


@lowers(aten.embedding.default)
def _embedding(table: Expr, indices: Expr, padding: int) -> Expr:
    found = tt.take(table, indices, 0)
    return (
        found
        if padding < 0
        else tt.where((indices == padding)[..., None], tt.stop_gradient(found), found)
    )


def _cut_to(x: Expr, indices: Expr, spared: int | None) -> Expr:
    """PyTorch's indices may be shorter than the tensor along any axis."""
    return functools.reduce(
        lambda part, axis: part_of(part, axis, 0, indices.shape[axis]),
        [axis for axis in range(x.ndim) if spared is None or axis != spared % x.ndim],
        x,
    )


@lowers(aten.gather.default)
def _gather(x: Expr, axis: int, indices: Expr) -> Expr:
    x, indices = with_an_axis(x), with_an_axis(indices)
    if indices.size == 0:
        return tt.full(current().shape(), 0, x.dtype)
    return shaped(tt.take_along_axis(_cut_to(x, indices, axis), indices, axis))


def _scatter(op: Any, x: Expr, axis: int, indices: Expr, values: Operand) -> Expr:
    x, indices = with_an_axis(x), with_an_axis(indices)
    if indices.size == 0:
        return x
    values = (
        _cut_to(with_an_axis(values), indices, None)
        if isinstance(values, Expr)
        else operand(values, x.dtype)
    )
    part = op(_cut_to(x, indices, axis), indices, values, axis)
    if part.shape == x.shape:
        return part
    widths = [(0, whole - length) for whole, length in zip(x.shape, part.shape)]
    return tt.where(
        tt.pad(tt.full(part.shape, True, bool), widths, value=False), tt.pad(part, widths), x
    )


lowers(aten.scatter.src, aten.scatter.value)(
    lambda *arguments: shaped(_scatter(_overwrite, *arguments))
)
lowers(aten.scatter_add.default)(lambda *arguments: shaped(_scatter(tt.scatter_add, *arguments)))


@lowers(aten.scatter_reduce.two)
def _scatter_reduce(
    x: Expr, axis: int, indices: Expr, values: Expr, kind: str, *, include_self: bool
) -> Expr:
    x, zeros = with_an_axis(x), tt.zeros_like(with_an_axis(x))
    counts = _scatter(tt.scatter_add, zeros, axis, indices, 1)
    own = x if include_self else tt.where(counts > 0, 0, x)
    if kind in ("sum", "mean"):
        total, counts = (
            _scatter(tt.scatter_add, own, axis, indices, values),
            tt.maximum(counts + int(include_self), 1),
        )
        return shaped(
            total if kind == "sum" else total / counts if x.dtype.kind == "f" else total // counts
        )
    if kind == "prod" or x.dtype.kind != "f":
        raise Error(f"tutti has no scatter by {kind} for {x.dtype}")
    # Of repeated indices the last one counts, so sorting the values puts each extreme in its place.
    indices = with_an_axis(indices)
    values = _cut_to(with_an_axis(values), indices, None)
    order = tt.argsort(values, axis, kind == "amin")
    best = tt.stop_gradient(
        _scatter(
            tt.scatter,
            x,
            axis,
            *(tt.take_along_axis(each, order, axis) for each in (indices, values)),
        )
    )
    best = (
        tt.stop_gradient((tt.maximum if kind == "amax" else tt.minimum)(best, x))
        if include_self
        else best
    )
    # All the terms that equal it share its gradient.
    is_best = (
        values == tt.take_along_axis(_cut_to(best, indices, axis), indices, axis)
    ) & tt.isfinite(values)
    is_own = (x == best) & tt.isfinite(x) & ((counts == 0) | include_self)
    slopes = _scatter(
        tt.scatter_add,
        tt.where(is_own, x - tt.stop_gradient(x), 0),
        axis,
        indices,
        tt.where(is_best, values - tt.stop_gradient(values), 0),
    )
    ties = _scatter(tt.scatter_add, is_own.astype(x.dtype), axis, indices, is_best.astype(x.dtype))
    return shaped(best + slopes / tt.maximum(ties, 1))


@lowers(aten.searchsorted.Tensor, aten.searchsorted.Scalar)
def _search_sorted(
    edges: Expr, x: Operand, *, right: bool, side: str | None, sorter: Any, out_int32: bool
) -> Expr:
    """A binary search, which doubles its steps down from the largest."""
    dtype, length = current().common_dtype(), fixed(edges.shape[-1])
    edges = (edges if sorter is None else tt.take_along_axis(edges, sorter, -1)).astype(dtype)
    wanted = operand(x, dtype, True)
    below = tt.full(wanted.shape, 0, np.int64)
    for power in reversed(range(math.ceil(math.log2(length + 1)))):
        at = tt.minimum(below + 2**power, length) - 1
        edge = tt.take(edges, at) if edges.ndim == 1 else tt.take_along_axis(edges, at, -1)
        below = tt.where(
            ~(edge > wanted if right or side == "right" else edge >= wanted), at + 1, below
        )
    return below


@lowers(aten.bucketize.Tensor)
def _bucketize(x: Expr, edges: Expr, *, right: bool, out_int32: bool) -> Expr:
    return _search_sorted(edges, x, right=right, side=None, sorter=None, out_int32=out_int32)


lowers(aten.one_hot)(lambda indices, classes: tt.one_hot(indices, current().shape()[-1], np.int64))


@lowers(aten.index_reduce.default)
def _index_reduce(
    x: Expr, axis: int, indices: Expr, values: Expr, kind: str, *, include_self: bool
) -> Expr:
    values = with_an_axis(values)
    indices = indices.reshape(
        [values.shape[at] if at == axis % values.ndim else 1 for at in range(values.ndim)]
    )
    return _scatter_reduce(
        x, axis, tt.broadcast_to(indices, values.shape), values, kind, include_self=include_self
    )


@lowers(aten.put.default)
def _put(x: Expr, indices: Expr, values: Expr, accumulate: bool) -> Expr:
    places = indices.reshape(indices.size)
    places = tt.where(places < 0, places + x.size, places)
    return shaped(
        (tt.scatter_add if accumulate else _overwrite)(
            x.reshape(x.size), places, values.reshape(places.shape), 0
        )
    )


@lowers(aten.masked_scatter.default)
def _masked_scatter(x: Expr, mask: Expr, source: Expr) -> Expr:
    mask = tt.broadcast_to(aligned(mask, x)[0], current().shape())
    flat = mask.reshape(mask.size)
    padded = tt.concatenate([tt.full(1, 0, source.dtype), source.reshape(source.size)])
    return tt.where(*aligned(mask, shaped(tt.take(padded, tt.where(flat, flat.cumsum(), 0))), x))


@lowers(aten.index_fill.int_Scalar, aten.index_fill.int_Tensor)
def _index_fill(x: Expr, axis: int, indices: Expr, value: Operand) -> Expr:
    x, indices = with_an_axis(x), with_an_axis(indices)
    length = x.shape[axis]
    filled = tt.bincount(tt.where(indices < 0, indices + length, indices), length) > 0
    filled = filled.reshape([length if at == axis % x.ndim else 1 for at in range(x.ndim)])
    return shaped(tt.where(filled, operand(value, x.dtype), x))
