"""How an entry gets into the table, and what it can ask about the node that it lowers."""

import contextvars
import functools
import inspect
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from typing import Any, TypeVar

import numpy as np
import torch
from torch.fx import Node

from ... import _core as tt
from ..._arrays import BFLOAT16
from ..._core import Dim, Expr
from ..._errors import Error
from ...typing import Extent
from .. import _private
from .._sizes import Sizes
from .._tensors import dtype_of

aten, prims = torch.ops.aten, torch.ops.prims
Operand = Expr | Dim | float
_Function = TypeVar("_Function", bound=Callable[..., Any])

# These arguments change no value. Every result is cast to the dtype that PyTorch gives it.
_IGNORED = frozenset(
    [
        "dtype",
        "layout",
        "device",
        "pin_memory",
        "memory_format",
        "non_blocking",
        "requires_grad",
        "implicit",
        "cudnn_enable",
        "sparse",
        "sparse_grad",
        "half_to_float",
    ]
)


@dataclass
class Lowering:
    """The node that is being lowered."""

    node: Node
    sizes: Sizes
    autocasts: bool = False

    def _example(self, result: int) -> Any:
        example = self.node.meta["val"]
        return example[result] if isinstance(example, (list, tuple)) else example

    def dtype(self, result: int = 0) -> np.dtype[Any]:
        return dtype_of(self._example(result).dtype)

    def multiplies_in_bf16(self) -> bool:
        return self._example(0).dtype == torch.bfloat16 or (
            self.autocasts and self.dtype() == np.float32
        )

    def shape(self, result: int = 0) -> list[Extent]:
        return [self.sizes.extent_of(size) for size in self._example(result).shape]

    def common_dtype(self) -> np.dtype[Any]:
        """Returns the dtype in which PyTorch compares the first two arguments."""
        examples = [
            each.meta["val"] if isinstance(each, Node) else each for each in self.node.args[:2]
        ]
        numbers = {torch.SymInt: 1, torch.SymFloat: 1.0, torch.SymBool: True}
        return dtype_of(
            torch.result_type(
                *(
                    torch.empty([0] * min(each.dim(), 1), dtype=each.dtype)
                    if isinstance(each, torch.Tensor)
                    else numbers.get(type(each), each)
                    for each in examples
                )
            )
        )

    def later(self, build: Callable[[], Expr]) -> Callable[[], Expr]:
        """Wraps one of several results, so that it is built only if the graph uses it."""
        return functools.partial(contextvars.copy_context().run, build)


_current: contextvars.ContextVar[Lowering] = contextvars.ContextVar("lowering")
current = _current.get


class Entry:
    def __init__(self, function: Callable[..., Any]) -> None:
        self._function = function
        parameters = inspect.signature(function).parameters.values()
        self._keywords = {each.name for each in parameters if each.kind == each.KEYWORD_ONLY}
        self._positions = sum(
            1000 if each.kind == each.VAR_POSITIONAL else 1
            for each in parameters
            if each.kind <= each.VAR_POSITIONAL
        )

    def apply(self, lowering: Lowering, args: Sequence[Any], kwargs: dict[str, Any]) -> Any:
        """Passes the arguments that the function takes. Any other must have its default value."""
        positional: list[Any] = []
        keywords = {}
        for at, (name, default, is_keyword) in enumerate(
            _private.parameters_of(lowering.node.target)
        ):
            value = args[at] if at < len(args) else kwargs.get(name, default)
            if name in self._keywords:
                keywords[name] = value
            elif not is_keyword and len(positional) < self._positions:
                positional.append(value)
            elif name not in _IGNORED and (isinstance(value, Expr) or value != default):
                raise Error(f"its lowering does not take {name}={value!r}")
        token = _current.set(lowering)
        try:
            return self._function(*positional, **keywords)
        finally:
            _current.reset(token)


TABLE: dict[Any, Entry] = {}


def lowers(*ops: Any) -> Callable[[_Function], _Function]:
    """Makes a function the lowering of these ops, such as torch.ops.aten.silu.default, or your own.

    It gets the op's arguments with an Expr for each tensor, and returns an Expr or a tuple of them.
    It may leave out last arguments, and the op is then refused if one of those is given.
    """

    def register(function: _Function) -> _Function:
        for form in (form for op in ops for form in _private.overloads_of(op)):
            if not isinstance(form, _private.Op):
                raise Error(f"expected an op from torch.ops, not {form!r}")
            TABLE[form] = Entry(function)
        return function

    return register


def operand(value: Operand, dtype: Any, as_expr: bool = False) -> Any:
    """Converts a tensor, a size or a number. A number stays one unless it is wanted `as_expr`."""
    if isinstance(value, Dim):
        value = tt.extent(value)
    if isinstance(value, Expr):
        return value.astype(dtype)
    with np.errstate(all="ignore"):
        number = np.array(value).astype(dtype).item()
    return tt.full((), number, dtype) if as_expr else number


def operands(*values: Operand, dtype: Any = None) -> list[Any]:
    """Converts them to one dtype, by default the result's, and lines their axes up."""
    dtype = current().dtype() if dtype is None else dtype
    has_expr = any(isinstance(value, (Expr, Dim)) for value in values)
    return aligned(*(operand(value, dtype, not has_expr) for value in values))


def aligned(*values: Any) -> list[Any]:
    """tutti takes `[rows, 1] - [rows]` for a mistake, so this makes it `[rows, 1] - [1, rows]`."""
    rank = max(getattr(value, "ndim", 0) for value in values)
    return [
        value.reshape((1,) * (rank - value.ndim) + value.shape)
        if isinstance(value, Expr) and value.ndim < rank and not isinstance(value.size, int)
        else value
        for value in values
    ]


def product(multiply: Callable[..., Expr], *factors: Expr) -> Expr:
    """Calls `multiply`, on bfloat16 if the tensors are that or autocast is on."""
    if not current().multiplies_in_bf16():
        return multiply(*factors)
    return multiply(*(factor.astype(BFLOAT16) for factor in factors)).astype(np.float32)


def fixed(extent: Any) -> int:
    if not isinstance(extent, int):
        raise Error("it needs a fixed size")
    return extent


def with_an_axis(x: Expr) -> Expr:
    """PyTorch lets an op work along axis 0 or -1 of a scalar."""
    return x if x.ndim else x.reshape(1)


def shaped(x: Expr, result: int = 0) -> Expr:
    return x.reshape(current().shape(result))


def move_axis(x: Expr, source: int, target: int) -> Expr:
    order = list(range(x.ndim))
    order.insert(target % x.ndim, order.pop(source))
    return x.transpose(order)
