"""Takes the tensors out of any nesting of containers and objects, and puts others back in."""

import enum
import types
from collections import defaultdict
from collections.abc import Iterator, Mapping
from typing import Any, NamedTuple

import numpy as np
import torch

from .._errors import Error

_SIZES = (torch.SymInt, torch.SymFloat, torch.SymBool)
# These are kept as they are, and a call with other ones needs a capture of its own.
_PLAIN = (
    bool,
    int,
    float,
    complex,
    str,
    bytes,
    type(None),
    type(...),
    enum.Enum,
    np.generic,
    range,
    type,
    torch.dtype,
    torch.device,
    torch.memory_format,
    torch.layout,
    torch.nn.Module,
    types.FunctionType,
    types.BuiltinFunctionType,
    types.MethodType,
)


class Tree(NamedTuple):
    """A nesting without its tensors. Equal nestings have equal trees."""

    kind: Any  # The type of a container, or "tensor", "size" or "plain".
    detail: Any = None  # The keys of a container, or a plain value and its text.
    children: tuple["Tree", ...] = ()


def flatten(value: Any, leaves: list[Any]) -> Tree:
    """Appends the tensors to `leaves`, and during a capture the sizes that vary too."""
    kind = type(value)
    if isinstance(value, (torch.Tensor, *_SIZES)):
        leaves.append(value)
        return Tree("tensor" if isinstance(value, torch.Tensor) else "size")
    if isinstance(value, _PLAIN):
        return Tree("plain", (value, repr(value) if isinstance(value, float) else kind))
    if isinstance(value, slice):
        value = (value.start, value.stop, value.step)
    if isinstance(value, (list, tuple)):
        return Tree(kind, None, tuple([flatten(item, leaves) for item in value]))
    if not isinstance(value, Mapping):
        if not hasattr(value, "__dict__"):
            raise Error(
                f"a batch or a result may hold tensors and plain values, but no {kind.__name__}"
                + ("; use torch.from_numpy" if isinstance(value, np.ndarray) else "")
            )
        value = vars(value)
    return Tree(kind, tuple(value), tuple([flatten(item, leaves) for item in value.values()]))


def unflatten(tree: Tree, leaves: Iterator[Any]) -> Any:
    kind, detail, children = tree
    if isinstance(kind, str):
        return (
            detail[0]
            if kind == "plain"
            else next(leaves).item()
            if kind == "size"
            else next(leaves)
        )
    items = [unflatten(child, leaves) for child in children]
    if detail is None:
        return kind(*items) if kind is slice or hasattr(kind, "_make") else kind(items)
    entries = dict(zip(detail, items))
    if issubclass(kind, Mapping):
        return entries if kind is defaultdict else kind(entries)
    made = object.__new__(kind)
    vars(made).update(entries)
    return made


def plain_values(tree: Tree) -> Iterator[Any]:
    if tree.kind == "plain":
        yield tree.detail[0]
    for child in tree.children:
        yield from plain_values(child)
