"""NumPy's indexing of an Expr, written with the ops slice, take and index."""

import operator
from typing import Any

import numpy as np

from . import _core
from ._core import Dim, Expr
from ._errors import Error
from ._lines import users_line


def _refuse(reason: str) -> Error:
    return Error(f"{users_line()}: {reason}")


def _parse(item: Any) -> list[Any]:
    """Returns the item as slices, integers, arrays and so on, each of which takes one axis."""
    if item is None or item is Ellipsis or isinstance(item, (slice, Dim)):
        return [item]
    if isinstance(item, Expr):
        if item.dtype == bool:
            raise _refuse(
                "the shape of x[mask] would depend on the mask's values; use "
                "tutti.where(mask, x, 0)"
            )
        return [item]
    array = np.asarray(item)
    if array.dtype == bool and array.ndim > 0:
        return [_Mask(indices, length) for indices, length in zip(array.nonzero(), array.shape)]
    if array.size and array.dtype.kind not in "iu":
        raise _refuse(
            f"cannot index by {item!r}; use integers, slices, None, ... or arrays of integers"
        )
    return [array.astype(np.int64) if array.ndim else operator.index(array)]


class _Mask:
    """One axis of a mask that is known when the graph is built."""

    def __init__(self, indices: np.ndarray[Any, Any], length: int) -> None:
        self.indices, self.length = indices, length


def _pick_one(x: Expr, axis: int, position: int | Dim) -> Expr:
    length = x.shape[axis]
    if isinstance(length, int) and isinstance(position, int) and not -length <= position < length:
        raise _refuse(f"index {position} is outside an axis of {length}")
    return _core.slice(x, axis, position, None if position == -1 else position + 1)


def _as_indices(item: Any, length: int | Dim) -> Expr:
    if isinstance(item, Expr):
        return item
    if isinstance(item, _Mask):
        if isinstance(length, int) and item.length != length:
            raise _refuse(f"the mask has {item.length} elements along an axis of {length}")
        item = item.indices
    if isinstance(length, int) and item.size and not -length <= item.min() <= item.max() < length:
        raise _refuse(
            f"the indices from {item.min()} to {item.max()} do not fit an axis of {length}"
        )
    indices = _core.constant(item)
    return _core.where(indices < 0, indices + length, indices) if (item < 0).any() else indices


def subscript(x: Expr, key: Any) -> Expr:
    """Returns x[key]."""
    items = [part for item in (key if isinstance(key, tuple) else (key,)) for part in _parse(item)]
    taken = sum(item is not None and item is not Ellipsis for item in items)
    if taken > x.ndim:
        raise _refuse(f"{taken} indices are too many for {x.ndim} axes")
    if sum(item is Ellipsis for item in items) > 1:
        raise _refuse("an index may have only one ellipsis")

    axis = 0
    arrays: dict[int, Expr] = {}  # By axis.
    # Where an integer or an array stands in the key. If those are neighbours, the axes of the
    # arrays take their place, and otherwise they come first.
    places = []
    for place, item in enumerate(items):
        if item is Ellipsis:
            axis = x.ndim - sum(later is not None for later in items[place + 1 :])
        elif item is None:
            x, axis = _core.expand_dims(x, axis), axis + 1
        elif isinstance(item, slice):
            if any(bound is not None for bound in (item.start, item.stop, item.step)):
                x = _core.slice(
                    x, axis, item.start, item.stop, 1 if item.step is None else item.step
                )
            axis += 1
        elif isinstance(item, (int, Dim)):
            x = _core.squeeze(_pick_one(x, axis, item), axis)
            places.append(place)
        else:
            arrays[axis] = _as_indices(item, x.shape[axis])
            places.append(place)
            axis += 1
    if not arrays:
        return x
    return pick(x, arrays, in_place=places[-1] - places[0] == len(places) - 1)


def pick(x: Expr, arrays: dict[int, Expr], in_place: bool) -> Expr:
    """Indexes these axes by their arrays, whose own axes replace the first or come first."""
    first = min(arrays)
    if len(arrays) == 1 and (in_place or first == 0):
        return _core.take(x, arrays[first], first)
    others = [axis for axis in range(x.ndim) if axis not in arrays]
    picked = _core.index(_core.transpose(x, [*arrays, *others]), arrays.values())
    if not in_place or first == 0:
        return picked
    order = list(range(picked.ndim))
    made = picked.ndim - len(others)
    return _core.transpose(
        picked, order[made : made + first] + order[:made] + order[made + first :]
    )
