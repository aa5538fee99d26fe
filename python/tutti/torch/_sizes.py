"""PyTorch's symbolic sizes: which shapes a capture covers, and which Dim each size is."""

import functools
import operator
from collections.abc import Sequence
from dataclasses import dataclass, field
from typing import Any

import sympy

from .._core import Dim, rows
from .._errors import Error
from ..typing import Extent
from . import _private

Shapes = Sequence[Sequence[int]]
Values = dict[sympy.Symbol, sympy.Integer]


def holds(conditions: Sequence[Any], values: Values) -> bool:
    return all(bool(condition.xreplace(values)) for condition in conditions)


@dataclass
class Domain:
    """The shapes for which a captured graph is valid."""

    shapes: list[list[Any]]  # Of the arguments, as ints and formulas.
    conditions: list[Any]

    def values_for(self, shapes: Shapes) -> Values | None:
        """Returns the value of each symbol, or None if the shapes lie outside."""
        pairs = [
            pair for formulas, shape in zip(self.shapes, shapes) for pair in zip(formulas, shape)
        ]
        values = {
            formula: sympy.Integer(size)
            for formula, size in pairs
            if isinstance(formula, sympy.Symbol)
        }
        fits = all(sympy.sympify(formula).xreplace(values) == size for formula, size in pairs)
        return values if fits and holds(self.conditions, values) else None


@dataclass
class Sizes:
    """One choice of Dims for the symbols, made by their values in one call.

    Export gives each input symbols of its own even where they are bound to be equal, so those that
    are equal in this call share a Dim. `conditions` collects what the choice assumes, and another
    call for which those fail gets another choice.
    """

    values: Values
    conditions: list[Any] = field(default_factory=list)
    _dims: dict[Any, Extent] = field(default_factory=dict)
    _formulas: dict[Extent, Any] = field(default_factory=dict)

    def choose(self, domain: Domain, splits: bool, names: bool) -> None:
        """Without `splits` the batch's symbols become numbers, and without `names` the others."""
        leading = [shape[0] for shape in domain.shapes if shape]
        batch = [
            symbol
            for symbol in leading
            if symbol in self.values
            and self.values[symbol] == sympy.sympify(leading[0]).xreplace(self.values)
        ]
        first: dict[Any, sympy.Symbol] = {}
        for symbol, value in self.values.items():
            is_batch = symbol in batch
            if splits if is_batch else names:
                like = first.setdefault((is_batch, value), symbol)
                self.conditions.append(sympy.Eq(symbol, like))
                self._dims[symbol] = (
                    rows if is_batch else Dim(f"n{list(first).index((is_batch, value))}")
                )
            else:
                self.conditions.append(sympy.Eq(symbol, value))
                self._dims[symbol] = int(value)

    def is_known(self, formula: Any) -> bool:
        """Whether it follows from the shapes, and not from the values in a tensor."""
        return bool(sympy.sympify(formula).free_symbols <= self.values.keys())

    def decide(self, condition: Any) -> bool:
        """Returns whether it holds in this call, and assumes that from now on."""
        condition = sympy.sympify(condition)
        outcome = holds([condition], self.values)
        self.conditions.append(condition if outcome else sympy.Not(condition))
        return outcome

    def compare(self, a: Extent, relation: Any, b: Extent) -> bool:
        """The same for two results of `extent_of`, and a relation such as sympy.Lt."""
        if any(isinstance(each, Dim) and each not in self._formulas for each in (a, b)):
            raise Error("it needs a fixed size")
        return self.decide(relation(*(self._formulas.get(each, each) for each in (a, b))))

    def extent_of(self, size: Any) -> Extent:
        formula = sympy.sympify(_private.formula_of(size))
        if formula not in self._dims:
            self._dims[formula] = self._convert(formula)
        self._formulas.setdefault(self._dims[formula], formula)
        return self._dims[formula]

    def _convert(self, formula: Any) -> Extent:
        if not self.is_known(formula):
            raise Error("its shape depends on the values in a tensor")
        if all(isinstance(self._dims[symbol], int) for symbol in formula.free_symbols):
            return int(formula.xreplace(self.values))
        kind, parts = type(formula).__name__, formula.args
        if kind in ("Min", "Max"):
            best = (min if kind == "Min" else max)(
                parts, key=lambda part: int(part.xreplace(self.values))
            )
            self.conditions += [best <= part if kind == "Min" else best >= part for part in parts]
            return self.extent_of(best)
        if kind == "TruncToInt":  # As in the size of an image that is scaled by 2.0.
            exact = sympy.nsimplify(
                parts[0].replace(
                    lambda part: type(part).__name__ == "ToFloat", lambda part: part.args[0]
                )
            )
            top, bottom = sympy.fraction(exact)
            if bottom.is_Integer and int(bottom).bit_count() == 1:
                return self.extent_of(top) // int(bottom)
        if kind not in _ARITHMETIC or not all(part.is_integer for part in parts):
            raise Error(f"it needs fixed sizes to compute {formula}")
        extent: Extent = functools.reduce(_ARITHMETIC[kind], map(self.extent_of, parts))
        return extent


def _remainder(a: Extent, b: Extent) -> Extent:
    return a - a // b * b


def _power(base: Extent, exponent: Extent) -> Extent:
    if not isinstance(exponent, int) or exponent < 0:
        raise Error("it needs a fixed exponent")
    return functools.reduce(operator.mul, [base] * exponent, 1)


_ARITHMETIC: dict[str, Any] = {
    "Add": operator.add,
    "Mul": operator.mul,
    "FloorDiv": operator.floordiv,
    "CleanDiv": operator.floordiv,
    "CeilDiv": lambda a, b: (a + b - 1) // b,
    "Mod": _remainder,
    "PythonMod": _remainder,
    "Pow": _power,
    "PowByNatural": _power,
}
