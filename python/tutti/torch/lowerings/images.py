"""Convolutions, pooling and resizing."""

import functools
import math
from typing import Any

import numpy as np

from ... import _core as tt
from ..._core import Expr
from .movement import part_of
from .table import aten, current, fixed, lowers, product, shaped


def _each(sizes: list[Any], count: int) -> Any:
    """PyTorch takes a list of one for all the axes, and tutti a plain number for one axis."""
    sizes = [fixed(size) for size in sizes]
    return sizes[0] if len(sizes) == 1 else tuple(sizes[:count])


@lowers(aten.convolution.default)
def _convolution(
    x: Expr,
    weights: Expr,
    bias: Expr | None,
    stride: list[int],
    padding: list[int],
    dilation: list[int],
    transposed: bool,
    output_padding: list[int],
    groups: int,
) -> Expr:
    axes = weights.ndim - 2
    options = {
        "stride": _each(stride, axes),
        "padding": _each(padding, axes),
        "dilation": _each(dilation, axes),
    }
    if transposed:
        options["output_padding"] = _each(output_padding, axes)
    convolve = getattr(tt, f"conv{'_transpose' * transposed}{axes}d")
    y = product(lambda x, weights: convolve(x, weights, groups=groups, **options), x, weights)
    return y if bias is None else y + bias.reshape(-1, *[1] * axes)


def _as_images(x: Expr) -> Expr:
    return x if x.ndim == 4 else x[None]


def _windows(
    x: Expr,
    axes: int,
    window: list[int],
    stride: list[int],
    padding: list[int],
    dilation: list[int],
    filler: float,
) -> Expr:
    """Returns [..., positions along each axis, taps], for the kinds of pooling that tutti lacks."""
    counts = current().shape()[-axes:]
    settings = [
        list(each) * (axes // len(each)) for each in (window, stride or window, padding, dilation)
    ]
    for axis, count, (taps, step, margin, gap) in zip(
        range(x.ndim - axes, x.ndim), counts, zip(*settings)
    ):
        beyond = max(
            (fixed(count) - 1) * step + (taps - 1) * gap + 1 - margin - fixed(x.shape[axis]), 0
        )
        x = tt.pad(
            x, [(margin, beyond) if at == axis else (0, 0) for at in range(x.ndim)], value=filler
        )
        x = tt.stack([part_of(x, axis, tap * gap, count, step) for tap in range(taps)], -1)
    return x.flatten(-axes)


def _max_pool(
    axes: int,
    x: Expr,
    window: list[int],
    stride: list[int],
    padding: list[int],
    dilation: list[int],
    ceil_mode: bool,
) -> tuple[Any, Any]:
    lowering, plane = current(), x.shape[-axes:]

    def first_largest(of: Expr) -> Expr:
        best = _windows(x, axes, window, stride, padding, dilation, -math.inf).argmax(-1, True)
        return tt.take_along_axis(of, best, -1).squeeze(-1)

    def positions() -> Expr:
        numbers = tt.broadcast_to(tt.arange(math.prod(plane)).reshape(plane), x.shape)
        return first_largest(_windows(numbers, axes, window, stride, padding, dilation, 0))

    if axes == 2 and set(dilation) == {1}:
        values = shaped(
            tt.max_pool2d(
                _as_images(x),
                _each(window, 2),
                stride=_each(stride or window, 2),
                padding=_each(padding, 2),
                ceil_mode=ceil_mode,
            )
        )
    else:
        values = first_largest(_windows(x, axes, window, stride, padding, dilation, -math.inf))
    return values, lowering.later(positions)


lowers(aten.max_pool2d_with_indices.default)(functools.partial(_max_pool, 2))
lowers(aten.max_pool3d_with_indices.default)(functools.partial(_max_pool, 3))


def _avg_pool(
    axes: int,
    x: Expr,
    window: list[int],
    stride: list[int],
    padding: list[int],
    ceil_mode: bool,
    count_padding: bool,
    divisor: int | None,
) -> Expr:
    if axes == 2 and not divisor:
        return shaped(
            tt.avg_pool2d(
                _as_images(x),
                _each(window, 2),
                stride=_each(stride or window, 2),
                padding=_each(padding, 2),
                ceil_mode=ceil_mode,
                count_padding=count_padding,
            )
        )
    sums = _windows(x, axes, window, stride, padding, [1], 0).sum(-1)
    if divisor:
        return sums / divisor
    counted = tt.full(x.shape[-axes:], 1, x.dtype)
    if count_padding:
        counted = tt.pad(
            counted, [(each, each) for each in padding * (axes // len(padding))], value=1
        )
    return sums / _windows(
        counted, axes, window, stride, [0] if count_padding else padding, [1], 0
    ).sum(-1)


lowers(aten.avg_pool2d.default)(functools.partial(_avg_pool, 2))
lowers(aten.avg_pool3d.default)(functools.partial(_avg_pool, 3))


@lowers(aten.adaptive_avg_pool2d.default, aten._adaptive_avg_pool2d.default)
def _adaptive_avg_pool2d(x: Expr, size: list[Any]) -> Expr:
    return (
        x.mean((-2, -1), True)
        if size == [1, 1]
        else shaped(tt.adaptive_avg_pool2d(_as_images(x), *size))
    )


def _adaptive_windows(length: int, count: int) -> Any:
    """Returns the positions in each window. A shorter one repeats its last."""
    begins, ends = np.arange(count) * length // count, -(-np.arange(1, count + 1) * length // count)
    return np.minimum(
        begins[:, None] + np.arange((ends - begins).max(initial=1)), ends[:, None] - 1
    )


@lowers(aten._adaptive_avg_pool3d.default)
def _adaptive_avg_pool3d(x: Expr, size: list[int]) -> Expr:
    for axis, count in zip((-3, -2, -1), size):
        shares = np.zeros((fixed(x.shape[axis]), count), x.dtype)
        shares[_adaptive_windows(len(shares), count), np.arange(count)[:, None]] = 1
        x = (x.swapaxes(axis, -1) @ (shares / shares.sum(0))).swapaxes(axis, -1)
    return x


@lowers(aten.adaptive_max_pool2d.default, aten.adaptive_max_pool3d.default)
def _adaptive_max_pool(x: Expr, size: list[int]) -> tuple[Any, Any]:
    axes = len(size)

    def positions() -> Expr:
        places: Any = np.zeros([1] * 2 * axes, np.int64)
        for axis, (length, count) in enumerate(zip(x.shape[-axes:], size)):
            others = [at for at in range(2 * axes) if at % axes != axis]
            places = places * length + np.expand_dims(
                _adaptive_windows(fixed(length), count), others
            )
        places = places.reshape(*size, -1)
        best = tt.take(x.flatten(-axes), places, -1).argmax(-1, True)
        return tt.take_along_axis(
            tt.broadcast_to(places, (*best.shape[:-1], places.shape[-1])), best, -1
        ).squeeze(-1)

    if axes == 2:
        return shaped(tt.adaptive_max_pool2d(_as_images(x), *size)), current().later(positions)
    at = positions()
    return shaped(tt.take_along_axis(x.flatten(-3), at.flatten(-3), -1)), at


def _resize(mode: Any, x: Expr, align_corners: bool, scales: list[float] | None) -> Expr:
    """A scale that gives no whole size decides where PyTorch samples, unless corners align."""
    size = current().shape()[2:]
    is_exact = (
        not scales
        or align_corners
        or all(
            scale == int(scale) or fixed(length) * scale == extent
            for scale, length, extent in zip(scales, x.shape[2:], size)
        )
    )
    if is_exact:
        return tt.resize(x, size, mode, align_corners)
    for axis, scale, extent in zip(range(2, x.ndim), scales or (), size):
        length, steps = fixed(x.shape[axis]), np.arange(fixed(extent), dtype=np.float32)
        if extent == length:
            continue
        if mode == "nearest":
            x = tt.take(
                x, np.minimum((steps * np.float32(1 / scale)).astype(np.int64), length - 1), axis
            )
            continue
        places = np.maximum((steps + 0.5) * np.float32(1 / scale) - 0.5, 0)
        below, above = (
            tt.take(x, np.minimum(places.astype(np.int64) + up, length - 1), axis) for up in (0, 1)
        )
        x = below + (above - below) * (places % 1).astype(x.dtype).reshape(
            -1, *[1] * (x.ndim - 1 - axis)
        )
    return x


lowers(aten.upsample_nearest1d.vec, aten.upsample_nearest2d.vec, aten.upsample_nearest3d.vec)(
    lambda x, size, scales: _resize("nearest", x, False, scales)
)
lowers(aten.upsample_linear1d.vec, aten.upsample_bilinear2d.vec, aten.upsample_trilinear3d.vec)(
    lambda x, size, align_corners, scales: _resize("linear", x, align_corners, scales)
)
