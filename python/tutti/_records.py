"""The plain structs of the C++ API. The extension makes and reads them by position."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import dataclass, field
from typing import TYPE_CHECKING, NamedTuple

if TYPE_CHECKING:
    from ._core import Expr, Shared
    from .typing import Array, ExprLike, Scope


class Update(NamedTuple):
    """A variable's next value. With the scope "worker", each worker uses only its own rows."""

    variable: Shared
    value: Expr
    scope: Scope = "team"


class TopK(NamedTuple):
    """The largest elements along an axis, and where they were."""

    values: Expr
    indices: Expr


class Eigh(NamedTuple):
    """Eigenvalues, ascending, and their vectors as columns."""

    values: Expr
    vectors: Expr


class Recurrent(NamedTuple):
    """The state after each step, and the final state. Only an LSTM has `c`."""

    states: Expr
    h: Expr
    c: Expr | None


class Mixture(NamedTuple):
    """The experts' answer, a loss that is 1 if they share the rows evenly, and each one's rows."""

    output: Expr
    balance_loss: Expr
    load: Expr


class ParameterGroup(NamedTuple):
    """Parameters that share a rate, which may be an input, and a weight decay."""

    parameters: Sequence[Shared]
    rate: ExprLike
    weight_decay: float | None = None


class LoadReport(NamedTuple):
    """The variables that kept their old values, and the entries that no variable took."""

    kept: list[str]
    unused: list[str]


class ReplResult(NamedTuple):
    """Why the prompt returned."""

    steps: int
    input_ended: bool
    failed_lines: int
    quit: bool


@dataclass
class Checkpoint:
    """Each variable's value, or one for each rank if they differed, and the program's own notes."""

    variables: dict[str, list[Array]] = field(default_factory=dict)
    notes: dict[str, str] = field(default_factory=dict)
    repeats: dict[str, int] = field(default_factory=dict)
