"""Ops that move or convert elements. Nothing changes in place, so a view is just a value."""

from typing import Any

import numpy as np
import sympy

from ... import _core as tt
from ..._core import Expr
from ..._errors import Error
from ...typing import Extent
from .table import (
    Operand,
    aligned,
    aten,
    current,
    fixed,
    lowers,
    operand,
    prims,
    shaped,
    with_an_axis,
)


@lowers(
    aten.alias,
    aten.clone,
    aten._to_copy,
    aten.lift_fresh_copy,
    aten.lift_fresh,
    prims.clone,
    prims.view_of,
    prims.convert_element_type,
)
def _same(x: Expr, *_: Any) -> Expr:
    dtype = current().dtype()  # PyTorch wraps a float that is too large for a byte.
    return (
        x.astype(np.int64).astype(dtype)
        if x.dtype.kind == "f" and dtype == np.uint8
        else x.astype(dtype)
    )


lowers(aten.detach)(lambda x: tt.stop_gradient(x))
lowers(aten._local_scalar_dense)(
    lambda x: tt.stop_gradient(x)
    .reshape(())
    .astype({"f": np.float64, "b": np.bool_}.get(x.dtype.kind, np.int64))
)


@lowers(
    aten.view.default,
    aten._unsafe_view,
    aten.squeeze.default,
    aten.squeeze.dim,
    aten.squeeze.dims,
    aten.squeeze_copy,
    aten.unsqueeze,
    prims.reshape,
    prims.squeeze,
    prims.split_dim,
    prims.collapse_view,
)
def _reshape(x: Expr, *_: Any) -> Expr:
    return shaped(x)


lowers(aten.expand)(
    lambda x, size: tt.broadcast_to(
        x.reshape((1,) * (len(size) - x.ndim) + x.shape), current().shape()
    )
)
lowers(aten.copy.default)(
    lambda x, source: tt.broadcast_to(aligned(source, x)[0], current().shape())
)
lowers(aten.permute, prims.transpose)(lambda x, order: x.transpose(order) if x.ndim else x)
lowers(aten.flip, prims.rev)(lambda x, axes: tt.flip(x, axes) if x.ndim and axes else x)
lowers(aten.repeat)(lambda x, repeats: tt.tile(x, repeats) if repeats else x)
lowers(aten.tril.default)(lambda x, diagonal: tt.tril(x, fixed(diagonal)))
lowers(aten.triu.default)(lambda x, diagonal: tt.triu(x, fixed(diagonal)))


@lowers(prims.broadcast_in_dim)
def _broadcast_in_dim(x: Expr, shape: Any, axes: list[int]) -> Expr:
    return tt.broadcast_to(
        x.reshape([x.shape[axes.index(at)] if at in axes else 1 for at in range(len(shape))]), shape
    )


@lowers(aten.cat.default, prims.cat)
def _cat(parts: list[Expr], axis: int) -> Expr:
    parts = [part.astype(current().dtype()) for part in parts]
    return tt.concatenate(
        [part for part in parts if part.shape != (0,)] or parts[:1],
        axis if len(current().shape()) > 1 else 0,
    )


def _length(axis: int) -> Extent:
    """That of an axis of the first argument, in a form that Sizes can compare."""
    return current().sizes.extent_of(current().node.args[0].meta["val"].shape[axis])


def _position(index: Extent, axis: int) -> Extent:
    return index + _length(axis) if current().sizes.compare(index, sympy.Lt, 0) else index


def _bound(index: Extent | None, axis: int, default: Extent) -> Extent:
    """Cuts a bound of a slice to fit its axis, as Python does."""
    sizes, length = current().sizes, _length(axis)
    if index is None:
        return default
    if isinstance(index, int) and index >= 2**62:
        return length
    if isinstance(index, Expr):
        raise Error("its shape depends on the values in a tensor")
    if sizes.compare(index, sympy.Lt, 0):
        return index + length if sizes.compare(index, lambda a, b: a + b >= 0, length) else 0
    return index if sizes.compare(index, sympy.Le, length) else length


def part_of(x: Expr, axis: int, begin: Extent, count: Extent, step: int = 1) -> Expr:
    if count == x.shape[axis] and step == 1:
        return x
    return (
        tt.slice(x, axis, 0, 0)
        if count == 0
        else tt.slice(x, axis, begin, begin + (count - 1) * step + 1, step)
    )


@lowers(aten.slice.Tensor)
def _slice(x: Expr, axis: int, start: Extent | None, end: Extent | None, step: int) -> Expr:
    return part_of(x, axis, _bound(start, axis, 0), current().shape()[axis], fixed(step))


@lowers(aten.select.int)
def _select(x: Expr, axis: int, index: Any) -> Expr:
    if isinstance(index, Expr):
        return tt.take(x, tt.where(index < 0, index + x.shape[axis], index), axis)
    return part_of(x, axis, _position(index, axis), 1).squeeze(axis)


@lowers(aten.split_with_sizes)
def _split(x: Expr, lengths: list[Extent], axis: int) -> list[Expr]:
    return [part_of(x, axis, sum(lengths[:at]), length) for at, length in enumerate(lengths)]


def _replace(x: Expr, part: Expr, axis: int, begin: Extent, step: int = 1) -> Expr:
    part, count = part.astype(x.dtype), part.shape[axis]
    if count == x.shape[axis]:
        return part
    if step == 1:
        rest = x.shape[axis] - begin - count
        return tt.concatenate(
            [part_of(x, axis, 0, begin), part, part_of(x, axis, begin + count, rest)], axis
        )
    places = (tt.arange(count) * step + begin).reshape(
        [-1 if at == axis % x.ndim else 1 for at in range(x.ndim)]
    )
    return tt.scatter(x, places, part, axis)


@lowers(aten.slice_scatter)
def _slice_scatter(
    x: Expr, part: Expr, axis: int, start: Extent | None, end: Extent | None, step: int
) -> Expr:
    return _replace(x, part, axis, _bound(start, axis, 0), fixed(step))


@lowers(aten.select_scatter)
def _select_scatter(x: Expr, part: Expr, axis: int, index: Extent) -> Expr:
    return _replace(x, tt.expand_dims(part, axis), axis, _position(index, axis))


@lowers(aten.constant_pad_nd)
def _pad(x: Expr, widths: list[Extent], value: Operand) -> Expr:
    pairs: list[Any] = [(0, 0)] * x.ndim
    for at in range(len(widths) // 2):
        pairs[-1 - at] = tuple(
            0 if current().sizes.compare(width, sympy.Lt, 0) else width
            for width in widths[2 * at : 2 * at + 2]
        )
    x = tt.pad(x, pairs, value=operand(value, x.dtype)) if x.ndim else x
    for at in range(len(widths) // 2):  # A negative width cuts.
        x = part_of(x, -1 - at, pairs[-1 - at][0] - widths[2 * at], current().shape()[-1 - at])
    return x


@lowers(aten.diagonal.default)
def _diagonal(x: Expr, offset: int, first: int, second: int) -> Expr:
    lines = x.transpose(
        [at for at in range(x.ndim) if at not in (first % x.ndim, second % x.ndim)]
        + [first, second]
    )
    steps = tt.arange(current().shape()[-1])
    if lines.ndim == 2:
        return tt.index(lines, [steps + max(-offset, 0), steps + max(offset, 0)])
    places = (steps + max(-offset, 0)) * lines.shape[-1] + steps + max(offset, 0)
    return tt.take(lines.flatten(-2), places, -1)


@lowers(aten.diagonal_scatter.default)
def _diagonal_scatter(x: Expr, part: Expr, offset: int, first: int, second: int) -> Expr:
    places = (
        np.arange(fixed(x.size))
        .reshape([fixed(extent) for extent in x.shape])
        .diagonal(offset, first, second)
    )
    return shaped(tt.scatter(x.reshape(-1), places.ravel(), part.astype(x.dtype).reshape(-1), 0))


@lowers(aten.unfold.default)
def _unfold(x: Expr, axis: int, size: Extent, step: int) -> Expr:
    if x.ndim == 0:
        return part_of(with_an_axis(x), 0, 0, size)
    axis %= x.ndim
    windows = tt.take(x, tt.arange(current().shape()[axis])[:, None] * step + tt.arange(size), axis)
    return windows.transpose([at for at in range(windows.ndim) if at != axis + 1] + [axis + 1])


@lowers(aten.as_strided.default, prims.as_strided)
def _as_strided(x: Expr, shape: list[Extent], strides: list[Extent], offset: Extent | None) -> Expr:
    """Finds each element in x by its address. The memory outside x is not part of the graph."""
    example = current().node.args[0].meta["val"]
    own = [
        fixed(current().sizes.extent_of(each))
        for each in (example.storage_offset(), *example.stride())
    ]
    have = own[0] + np.tensordot(own[1:], np.indices([fixed(each) for each in x.shape]), 1).ravel()
    wanted = (own[0] if offset is None else fixed(offset)) + np.tensordot(
        [fixed(each) for each in strides], np.indices([fixed(each) for each in shape]), 1
    )
    if not np.isin(wanted, have).all():
        raise Error("it reads memory outside its tensor")
    order = np.argsort(have, kind="stable")
    return tt.take(x.reshape(-1), np.asarray(order[np.searchsorted(have[order], wanted)]))
