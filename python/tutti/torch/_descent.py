"""Adds the gradients and a PyTorch optimizer's updates to a trainer's program."""

import functools
from typing import Any

import numpy as np
import torch
from torch import Tensor

from .. import _core as tt
from .. import nn
from .._core import Expr
from .._errors import Error
from . import _optimizers, _private, _weights
from ._program import FailedAssertion, Program
from ._tensors import HALVES, dtype_of

# An optimizer state of a 16-bit parameter: the float32 weight behind it.
_WIDE_WEIGHT = "float32_weight"
# `load_state_dict` rounds a state to its parameter's dtype, but copies a group's entries as they are.
# So the group of a 16-bit parameter holds its states too, by its position and their names.
_WIDE_STATES = "float32_states"


class Descent:
    """The optimizer's part of a program."""

    def __init__(
        self,
        program: Program,
        tensors: list[Tensor],
        optimizer: torch.optim.Optimizer,
        clip_norm: float | None,
    ) -> None:
        self._program, self._optimizer = program, optimizer
        self._slots: dict[
            tuple[int, str], _weights.Slot
        ] = {}  # By the parameter's position, and name.
        # States that the optimizer lacks so far. It gets them once a step has succeeded.
        self._unborn: dict[tuple[int, str], Tensor] = {}
        self._firsts: dict[tuple[int, str], float | None] = {}
        self._asks_if_first: list[int] = []
        self.inputs: list[Expr] = [tt.input("the optimizer's numbers", float, "numbers")]
        self._count = 0

        places = {id(tensors[at]): at for at in program.capture.reached if at in program.slots}
        groups = [
            [places[id(each)] for each in group["params"] if id(each) in places]
            for group in optimizer.param_groups
        ]
        self._positions = {
            places[id(each)]: (number, position)
            for number, group in enumerate(optimizer.param_groups)
            for position, each in enumerate(group["params"])
            if id(each) in places
        }
        trained = [at for group in groups for at in group]
        self._check(trained, tensors)
        loss = program.graph.results[program.capture.differentiated[0]]
        weights = {at: program.graph.inputs[program.capture.inputs[at]] for at in trained}
        gradients = tt.grad(loss.sum(), list(weights.values()))
        if clip_norm is not None:
            gradients = nn.clip_by_global_norm(gradients, clip_norm)
        numbers = [
            {name: self._next_number() for name in _optimizers.numbers_of(group)}
            for group in optimizer.param_groups
        ]
        by_place = dict(zip(trained, gradients))
        for group, members, own in zip(optimizer.param_groups, groups, numbers):
            for at in members:
                weight, variable = weights[at], program.slots[at].variable
                if is_half := tensors[at].dtype in HALVES:
                    # It no longer counts where the program has written to the parameter.
                    wide = self._state(at, tensors[at], _WIDE_WEIGHT, None)
                    weight = tt.where(wide.astype(variable.dtype) == variable, wide, weight)
                step = _optimizers.Step(
                    weight,
                    by_place[at],
                    own,
                    _optimizers.flags_of(group),
                    functools.partial(self._state, at, tensors[at]),
                    functools.partial(self._is_first, at),
                )
                new = _optimizers.RULES[type(optimizer)](step)
                program.updates[variable] = new.astype(variable.dtype) if is_half else new
                if is_half:
                    step.changes[_WIDE_WEIGHT] = new
                program.updates.update(
                    {self._slots[at, name].variable: new for name, new in step.changes.items()}
                )

    def _check(self, trained: list[int], tensors: list[Tensor]) -> None:
        program = self._program
        listed = {id(each) for group in self._optimizer.param_groups for each in group["params"]}
        for at in program.capture.reached.intersection(program.fed):
            if not tensors[at].is_leaf or (id(tensors[at]) in listed and tensors[at].numel() > 0):
                raise Error(
                    "the gradient would have to pass out of the loss through "
                    f"{program.capture.names[at]}; "
                    "compute that inside the loss, or detach it"
                )
        if not trained:
            raise Error(
                "the loss depends on none of the optimizer's parameters; make the optimizer from "
                "this "
                "model, after any change to its layers, and leave something unfrozen"
            )
        if len({program.slots[at].variable for at in trained}) < len(trained):
            raise Error(
                "the optimizer has one parameter twice, or two that share memory; list it once"
            )
        for at in trained:
            name = program.capture.names[at]
            if _private.has_backward_hooks(tensors[at]):
                raise Error(
                    f"tutti computes the gradients itself, and cannot call the hook on {name}; "
                    "remove it"
                )
            if program.slots[at].variable in program.updates:
                raise Error(
                    f"the model changes {name} while it runs, which is also trained; change it "
                    "between steps"
                )

    def _next_number(self) -> Expr:
        self._count += 1
        return self.inputs[0][self._count - 1]

    def _is_first(self, at: int) -> Expr:
        self._asks_if_first.append(at)
        return self._next_number() > 0

    def _wide_states(self, at: int) -> Any:
        number, position = self._positions[at]
        return (
            self._optimizer.param_groups[number]
            .setdefault(_WIDE_STATES, {})
            .setdefault(position, {})
        )

    def _tensor_of(self, key: tuple[int, str], parameter: Tensor) -> Tensor:
        at, name = key
        if (known := self._optimizer.state.get(parameter, {}).get(name)) is not None:
            self._unborn.pop(key, None)
            shape = parameter.shape if self._firsts[key] is None else ()
            if not isinstance(known, Tensor) or known.shape != shape:
                raise Error(
                    f"the optimizer's `{name}` for {self._program.capture.names[at]} is no tensor "
                    "of "
                    f"{list(shape)}; load the state of this very model"
                )
            if known.dtype in HALVES:
                wide = self._wide_states(at).get(name)
                is_its = wide is not None and torch.equal(wide.to(known.dtype), known)
                known = self._optimizer.state[parameter][name] = wide if is_its else known.float()
            if parameter.dtype in HALVES:
                self._wide_states(at)[name] = known
            return known
        if key not in self._unborn:
            with torch.inference_mode(False):
                first = self._firsts[key]
                self._unborn[key] = (
                    torch.from_numpy(np.zeros(parameter.shape, dtype_of(parameter.dtype)))
                    if first is None
                    else torch.tensor(float(first))
                )
        return self._unborn[key]

    def _state(self, at: int, parameter: Tensor, name: str, first: float | None) -> Expr:
        self._firsts[at, name] = first
        with _private.without_subclasses():
            tensor = self._tensor_of((at, name), parameter)
        self._slots[at, name] = _weights.slot_for(
            self._program.team, f"{self._program.capture.names[at]}.{name}", tensor
        )
        return self._slots[at, name].variable

    def takes(self, tensors: list[Tensor]) -> bool:
        return all(
            _weights.take(self._program.team, slot, self._tensor_of(key, tensors[key[0]]))
            for key, slot in self._slots.items()
        )

    def mirrors(self, tensors: list[Tensor]) -> bool:
        states = self._optimizer.state
        return not self._unborn and all(
            slot.mirrors(states.get(tensors[at], {}).get(name))
            for (at, name), slot in self._slots.items()
        )

    def will_update(self) -> None:
        self._program.will_update()
        for slot in self._slots.values():
            slot.changed()

    def run(self, tensors: list[Tensor], **options: Any) -> list[Tensor]:
        optimizer, function = self._optimizer, self._program.function
        numbers = [
            value
            for group in optimizer.param_groups
            for value in _optimizers.numbers_of(group).values()
        ]
        numbers += [(at, "momentum_buffer") in self._unborn for at in self._asks_if_first]
        before = function.finished_calls if self._unborn else None
        try:
            return self._program.run(tensors, np.array(numbers, float), **options)
        except FailedAssertion:
            before = function.finished_calls
            raise
        finally:  # Ctrl-C may come just after a step that succeeded.
            _private.mark_as_stepped(optimizer)
            if self._unborn and function.finished_calls != before:
                for (at, name), tensor in self._unborn.items():
                    optimizer.state[tensors[at]][name] = tensor
                    if tensors[at].dtype in HALVES:
                        self._wide_states(at)[name] = tensor
                self._unborn.clear()
