"""The rules of torch.optim, as Exprs over the optimizer's own state.

Every number in a parameter group is an input of the step, so a scheduler costs no compilation. Only
the flags, and whether a number is zero, decide which ops there are.
"""

from collections.abc import Callable
from typing import Any

import numpy as np
import torch

from .. import _core as tt
from .._core import Expr
from .._errors import Error

# Of a group's entries, these matter. The others only choose among PyTorch's own implementations.
_NUMBERS = (
    "lr",
    "weight_decay",
    "momentum",
    "dampening",
    "eps",
    "alpha",
    "rho",
    "lr_decay",
    "momentum_decay",
)
_FLAGS = ("maximize", "nesterov", "amsgrad", "centered", "decoupled_weight_decay")


def numbers_of(group: dict[str, Any]) -> dict[str, float]:
    numbers = {name: float(group[name]) for name in _NUMBERS if name in group}
    return numbers | dict(zip(("beta1", "beta2"), map(float, group.get("betas", ()))))


def flags_of(group: dict[str, Any]) -> frozenset[str]:
    if group.get("differentiable"):
        raise Error(
            "tutti cannot differentiate through an optimizer; leave out differentiable=True"
        )
    return frozenset(
        name for name in (*_FLAGS, "weight_decay", "momentum", "dampening") if group.get(name)
    )


class Step:
    """What a rule works with, for one parameter. Numbers are in float64, as Python's are."""

    def __init__(
        self,
        weight: Expr,
        gradient: Expr,
        numbers: dict[str, Expr],
        flags: frozenset[str],
        state: Callable[[str, float | None], Expr],
        is_first: Callable[[], Expr],
    ) -> None:
        """`state(name, first)` gives a state like the weight, or a scalar from `first` on."""
        self.numbers, self.flags, self.is_first, self._state = numbers, flags, is_first, state
        self.changes: dict[str, Expr] = {}
        self.weight, self.gradient = weight, -gradient if "maximize" in flags else gradient
        if "weight_decay" in flags and "decoupled_weight_decay" in flags:
            self.weight = weight * self.narrow(1 - numbers["lr"] * numbers["weight_decay"])
        elif "weight_decay" in flags:
            self.gradient = self.gradient + self["weight_decay"] * weight

    def narrow(self, number: Expr) -> Expr:
        return number.astype(self.gradient.dtype)

    def __getitem__(self, name: str) -> Expr:
        return self.narrow(self.numbers[name])

    def before(self, name: str) -> Expr:
        return self._state(name, None)

    def advance(self, name: str, rule: Callable[[Expr], Expr]) -> Expr:
        """A subnormal state would stick and be slow, so it becomes zero, as in tutti.nn."""
        new = rule(self.before(name))
        self.changes[name] = tt.where(abs(new) < float(np.finfo(new.dtype).tiny), 0, new)
        return new

    def advance_scalar(self, name: str, first: float, rule: Callable[[Expr], Expr]) -> Expr:
        old = self._state(name, first)
        self.changes[name] = rule(old.astype(float)).astype(old.dtype)
        return self.changes[name].astype(float)

    def count(self) -> Expr:
        return self.advance_scalar("step", 0, lambda old: old + 1)

    def average(self, name: str, decay: str, value: Expr, squared: bool = False) -> Expr:
        share = self.narrow(1 - self.numbers[decay]) * value
        return self.advance(
            name, lambda old: self[decay] * old + (share * value if squared else share)
        )

    def unbias(self, decay: str, count: Expr) -> Expr:
        return 1 - self.numbers[decay] ** count

    def descend(self, direction: Expr, factor: Expr | float = 1) -> Expr:
        return self.weight - self.narrow(self.numbers["lr"] * factor) * direction


def _sgd(step: Step) -> Expr:
    gradient = step.gradient
    if "momentum" not in step.flags:
        return step.descend(gradient)
    damped = gradient
    if "dampening" in step.flags:
        damped = step.narrow(tt.where(step.is_first(), 1, 1 - step.numbers["dampening"])) * gradient
    velocity = step.advance("momentum_buffer", lambda old: step["momentum"] * old + damped)
    return step.descend(
        gradient + step["momentum"] * velocity if "nesterov" in step.flags else velocity
    )


def _moments(step: Step) -> tuple[Expr, Expr, Expr]:
    return (
        step.count(),
        step.average("exp_avg", "beta1", step.gradient),
        step.average("exp_avg_sq", "beta2", step.gradient, squared=True),
    )


def _adam(step: Step) -> Expr:
    count, mean, squares = _moments(step)
    if "amsgrad" in step.flags:
        squares = step.advance("max_exp_avg_sq", lambda old: tt.maximum(old, squares))
    root = tt.sqrt(squares) * step.narrow(tt.rsqrt(step.unbias("beta2", count))) + step["eps"]
    return step.descend(mean / root, 1 / step.unbias("beta1", count))


def _nadam(step: Step) -> Expr:
    count, mean, squares = _moments(step)
    now, then = (
        step.numbers["beta1"] * (1 - 0.5 * 0.96 ** (at * step.numbers["momentum_decay"]))
        for at in (count, count + 1)
    )
    product = step.advance_scalar("mu_product", 1, lambda old: old * now)
    mixed = (
        step.narrow((1 - now) / (1 - product)) * step.gradient
        + step.narrow(then / (1 - product * then)) * mean
    )
    return step.descend(
        mixed / (tt.sqrt(squares / step.narrow(step.unbias("beta2", count))) + step["eps"])
    )


def _radam(step: Step) -> Expr:
    count, mean, squares = _moments(step)
    beta2, unbias2 = step.numbers["beta2"], step.unbias("beta2", count)
    limit = 2 / (1 - beta2) - 1
    length = limit - 2 * count * beta2**count / unbias2
    rectifier = tt.sqrt(
        (length - 4) * (length - 2) * limit / ((limit - 4) * (limit - 2) * length) * unbias2
    )
    adapted = mean * step.narrow(rectifier) / (tt.sqrt(squares) + step["eps"])
    return step.descend(tt.where(length > 5, adapted, mean), 1 / step.unbias("beta1", count))


def _adamax(step: Step) -> Expr:
    count, mean = step.count(), step.average("exp_avg", "beta1", step.gradient)
    largest = step.advance(
        "exp_inf", lambda old: tt.maximum(step["beta2"] * old, abs(step.gradient) + step["eps"])
    )
    return step.descend(mean / largest, 1 / step.unbias("beta1", count))


def _rmsprop(step: Step) -> Expr:
    step.count()
    squares = step.average("square_avg", "alpha", step.gradient, squared=True)
    if "centered" in step.flags:
        squares = squares - tt.square(step.average("grad_avg", "alpha", step.gradient))
    direction = step.gradient / (tt.sqrt(squares) + step["eps"])
    if "momentum" in step.flags:
        return step.descend(
            step.advance("momentum_buffer", lambda old: step["momentum"] * old + direction)
        )
    return step.descend(direction)


def _adagrad(step: Step) -> Expr:
    count, total = step.count(), step.advance("sum", lambda old: old + tt.square(step.gradient))
    return step.descend(
        step.gradient / (tt.sqrt(total) + step["eps"]),
        1 / (1 + (count - 1) * step.numbers["lr_decay"]),
    )


def _adadelta(step: Step) -> Expr:
    step.count()
    squares = step.average("square_avg", "rho", step.gradient, squared=True)
    direction = (
        tt.sqrt(step.before("acc_delta") + step["eps"])
        / tt.sqrt(squares + step["eps"])
        * step.gradient
    )
    step.average("acc_delta", "rho", direction, squared=True)
    return step.descend(direction)


RULES: dict[type, Callable[[Step], Expr]] = {
    torch.optim.SGD: _sgd,
    torch.optim.Adam: _adam,
    torch.optim.AdamW: _adam,
    torch.optim.NAdam: _nadam,
    torch.optim.RAdam: _radam,
    torch.optim.Adamax: _adamax,
    torch.optim.RMSprop: _rmsprop,
    torch.optim.Adagrad: _adagrad,
    torch.optim.Adadelta: _adadelta,
}
