"""Builds the Exprs for a captured graph, node by node."""

import math
import operator
from typing import Any

import numpy as np
import torch
from torch import Tensor
from torch.fx import Node

from .. import _core as tt
from .._core import Dim, Expr
from .._errors import Error
from .._lines import Line, citing, users_line
from . import _private, lowerings
from ._capture import Capture
from ._sizes import Sizes
from ._tensors import HALVES, as_array, dtype_of, stored_dtype_of
from ._watch import Origin
from .lowerings.table import Lowering, operand

aten = torch.ops.aten
_ASSERTIONS = (aten._assert_async.default, aten._assert_async.msg, aten._assert_scalar.default)
# Arithmetic on Python's numbers, where those come from sizes as floats, or from `.item()`.
_ON_NUMBERS: dict[Any, Any] = {
    **{
        op: op
        for op in (
            operator.add,
            operator.sub,
            operator.mul,
            operator.truediv,
            operator.pow,
            operator.neg,
            operator.floordiv,
            operator.mod,
            operator.eq,
            operator.ne,
            operator.lt,
            operator.le,
            operator.gt,
            operator.ge,
            operator.and_,
            operator.or_,
        )
    },
    torch.sym_float: lambda x: x,
    torch.sym_not: tt.logical_not,
    torch.sym_min: tt.minimum,
    torch.sym_max: tt.maximum,
    torch.sym_sqrt: tt.sqrt,
    math.trunc: tt.trunc,
    math.floor: tt.floor,
    math.ceil: tt.ceil,
    math.pow: operator.pow,
}
_NUMBER_TYPES = {torch.SymInt: np.int64, torch.SymFloat: np.float64, torch.SymBool: np.bool_}
_COMPARISONS = (aten.eq, aten.ne, aten.lt, aten.le, aten.gt, aten.ge)


def _dtype_of(node: Node) -> torch.dtype | None:
    return getattr(node.meta.get("val"), "dtype", None)


def _rounded(value: Any, dtype: torch.dtype | None) -> Any:
    """Rounds a float32 value if `dtype` has 16 bits. Its gradient passes through unrounded."""
    if dtype not in HALVES:
        return value
    still = tt.stop_gradient(value)
    return still.astype(stored_dtype_of(dtype)).astype(value.dtype) + tt.where(
        tt.isfinite(still), value - still, 0
    )


def needed_nodes(capture: Capture) -> set[Node]:
    needed = {
        *capture.results,
        *capture.changes.values(),
        *(node for node in capture.graph.nodes if node.target in _ASSERTIONS),
    }
    for node in reversed(capture.graph.nodes):
        if node in needed and node.target is not aten.sym_size.int:  # That needs only a shape.
            needed.update(node.all_input_nodes)
    return needed


class Translation:
    def __init__(self, capture: Capture, sizes: Sizes, inputs: dict[Node, Expr]) -> None:
        self._capture, self._sizes = capture, sizes
        # 16-bit tensors are widened, and are rounded only at a change of dtype.
        self.inputs = {
            node: expr.astype(dtype_of(node.meta["val"].dtype))
            if node.meta["val"].dtype in HALVES
            else expr
            for node, expr in inputs.items()
        }
        self._values: dict[Node, Any] = dict(self.inputs)
        self._differentiable = set(inputs)
        self.checks: list[
            tuple[Expr, Line]
        ] = []  # What the Python asserts of its values, and where.
        self.is_random = False
        problems: dict[str, None] = {}
        needed = needed_nodes(capture)
        for node in capture.graph.nodes:
            if node not in needed or node in inputs:
                continue
            origin = self._origin(node)
            with citing(line := origin.line):
                try:
                    self._values[node] = self._value(node, origin)
                except Error as error:
                    reason = str(error).removeprefix(f"{line}: ")
                    inside = f" in {line.branch}" if line.branch else ""
                    problems[f"{line}{inside}: {node.target}: {reason}"] = None
                except KeyError:  # An operand has failed, so only the op itself can be judged.
                    if not problems:
                        raise
                    if isinstance(node.target, _private.Op) and node.target not in (
                        *lowerings.TABLE,
                        *_ASSERTIONS,
                        aten.sym_size.int,
                    ):
                        problems[f"{line}: {node.target}: {_MISSING}"] = None
        if problems:
            raise Error("tutti cannot run this:\n  " + "\n  ".join(problems))
        self.results = [self._stored(node) for node in capture.results]
        self.changes = {at: self._stored(node) for at, node in capture.changes.items()}

    def _stored(self, node: Node) -> Expr:
        value: Expr = self._values[node]
        dtype = node.meta["val"].dtype
        return value.astype(stored_dtype_of(dtype)) if dtype in HALVES else value

    def _origin(self, node: Node) -> Origin:
        mark = node.meta.get("stack_trace") or ""
        return self._capture.origins[int(mark)] if mark.isdigit() else Origin(users_line())

    def _value(self, node: Node, origin: Origin) -> Any:
        example = node.meta.get("val")
        if node in self._capture.constants:
            dtype = dtype_of(example.dtype)
            return tt.constant(as_array(self._capture.constants[node]).astype(dtype, copy=False))
        if isinstance(example, (torch.SymInt, torch.SymBool)) and self._sizes.is_known(
            _private.formula_of(example)
        ):
            if isinstance(example, torch.SymInt):
                return self._sizes.extent_of(example)
            return self._sizes.decide(_private.formula_of(example))
        if isinstance(example, (int, float)):
            return example
        args, kwargs = self._arguments(node)
        if node.target in _ASSERTIONS:
            if isinstance(args[0], Expr):
                self.checks.append((args[0].all(), users_line()))
            return None
        if node.target in _ON_NUMBERS:
            kinds = [
                np.float64
                if isinstance(each, float)
                else np.int64
                if not isinstance(each, Expr)
                else each.dtype
                for each in args
            ]
            dtype = np.result_type(*kinds, _NUMBER_TYPES[type(example)])
            return _ON_NUMBERS[node.target](*(operand(each, dtype, True) for each in args)).astype(
                _NUMBER_TYPES[type(example)]
            )
        if node.target is operator.getitem:
            value = args[0][args[1]]
            value = (
                value() if callable(value) else value
            )  # A result that is seldom used is made late.
        elif node.target in lowerings.TABLE:
            self.is_random |= torch.Tag.nondeterministic_seeded in node.target.tags and (
                node.target is not aten.scaled_dot_product_attention.default or any(args[4:5])
            )
            value = lowerings.TABLE[node.target].apply(
                Lowering(node, self._sizes, origin.autocasts), args, kwargs
            )
        else:
            raise Error(_MISSING)
        follows = any(each in self._differentiable for each in node.all_input_nodes)
        if follows and origin.has_gradient:
            self._differentiable.add(node)
        if not isinstance(example, Tensor):
            return value
        value = self._conformed(value, example)
        if node.target is aten._to_copy.default and example.dtype in HALVES:
            value = _rounded(value, example.dtype)
        return (
            tt.stop_gradient(value)
            if follows and not origin.has_gradient and value.dtype.kind == "f"
            else value
        )

    def _arguments(self, node: Node) -> Any:
        """An op that gives another dtype, as a comparison does, sees 16-bit values as they would be."""
        if _dtype_of(node) in (None, *HALVES) or not (
            halves := [
                dtype for each in node.all_input_nodes if (dtype := _dtype_of(each)) in HALVES
            ]
        ):
            return torch.fx.node.map_arg((node.args, node.kwargs), self._values.__getitem__)

        def convert(each: Any) -> Any:
            if isinstance(each, Node):
                return _rounded(self._values[each], _dtype_of(each))
            is_compared = (
                isinstance(each, (int, float))
                and getattr(node.target, "overloadpacket", None) in _COMPARISONS
            )
            return float(torch.tensor(each, dtype=halves[0])) if is_compared else each

        return torch.fx.node.map_aggregate((node.args, node.kwargs), convert)

    def _conformed(self, value: Any, example: Tensor) -> Expr:
        """Gives the value the dtype that PyTorch's has, and makes sure of its shape."""
        if not isinstance(value, Expr):
            raise Error("tutti does not compute this result of it")
        wanted = [self._sizes.extent_of(size) for size in example.shape]
        if value.ndim != len(wanted) or any(
            not isinstance(a, Dim) and not isinstance(b, Dim) and a != b
            for a, b in zip(value.shape, wanted)
        ):
            raise Error(
                f"its lowering gives the shape {list(value.shape)}, where PyTorch has {wanted}"
            )
        return value.astype(dtype_of(example.dtype))


_MISSING = "there is no lowering for this op; tutti.torch.lowers adds one"
