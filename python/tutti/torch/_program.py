"""A captured graph as a function of tutti's, with the tensors that it reads and writes."""

from collections.abc import Sequence
from typing import Any

import torch
from torch import Tensor

from .. import _core as tt
from .._core import Expr, Shared
from .._errors import Error
from . import _private, _weights
from ._capture import Capture
from ._sizes import Sizes
from ._tensors import as_array, as_tensor, stored_dtype_of
from ._translation import Translation, needed_nodes
from ._trees import flatten, unflatten


class FailedAssertion(Error):
    """The call ran to its end, but changed nothing."""


class Program:
    """A capture as Exprs. A trainer or a function adds its own, and then compiles it."""

    def __init__(
        self, team: tt.Team, made: Capture, sizes: Sizes, tensors: list[Tensor], kept: set[int]
    ) -> None:
        """`tensors` are the capture's inputs. Those at the positions `kept` become variables."""
        self.team, self.capture, self.sizes = team, made, sizes
        self.exprs: dict[int, Expr] = {}  # For each input that the graph uses.
        self.slots: dict[int, _weights.Slot] = {}
        self.fed: list[int] = []  # The others are passed at each call.
        needed = needed_nodes(made)
        # Even an argument that is not used may give a name its length.
        count = len(made.domain.shapes)
        used = [
            at
            for at in range(count, len(tensors))
            if made.inputs[at] in needed or at in made.changes
        ]
        self._used, self._kept_names = used, {made.names[at] for at in kept}
        self._check_apart(tensors)
        for at in [*range(count), *used]:
            example = made.inputs[at].meta["val"]
            if at in kept and example.numel() > 0:
                self.slots[at] = _weights.slot_for(team, made.names[at], tensors[at])
                self.exprs[at] = self.slots[at].variable
            else:
                self.fed.append(at)
                shape = [sizes.extent_of(size) for size in example.shape]
                self.exprs[at] = tt.input(made.names[at], stored_dtype_of(example.dtype), shape)
        self.graph = Translation(
            made, sizes, {made.inputs[at]: expr for at, expr in self.exprs.items()}
        )
        self.inputs = [self.exprs[at] for at in self.fed]
        self.written_back = [at for at in self.graph.changes if at not in self.slots]
        self.updates: dict[Shared, Expr] = {
            self.slots[at].variable: value
            for at, value in self.graph.changes.items()
            if at in self.slots
        }
        self.extension: Any = None  # What the trainer or the function has added.

    def compile(self, name: str, more_inputs: Sequence[Expr] = ()) -> None:
        checks = [check for check, _ in self.graph.checks]
        outputs = [
            *self.graph.results,
            *(self.graph.changes[at] for at in self.written_back),
            *checks,
        ]
        self.function = self.team.function(
            [*self.inputs, *more_inputs],
            outputs,
            self.updates,
            name=name,
            update_if=tt.stack(checks).all() if checks else None,
        )
        self._updated = [at for at, slot in self.slots.items() if slot.variable in self.updates]

    def _check_apart(self, tensors: list[Tensor]) -> None:
        _weights.check_apart(
            {self.capture.names[at]: tensors[at] for at in self._used}, self._kept_names
        )

    def takes(self, tensors: list[Tensor]) -> bool:
        """Gives the variables the values of their tensors, if those are still theirs."""
        with _private.without_subclasses():
            if any(tensors[at].data_ptr() != slot.address for at, slot in self.slots.items()):
                self._check_apart(tensors)
            return all(
                _weights.take(self.team, slot, tensors[at]) for at, slot in self.slots.items()
            ) and (self.extension is None or self.extension.takes(tensors))

    def mirrors(self, tensors: list[Tensor]) -> bool:
        """Whether `takes` would have nothing to do, on GPUs. This does not use the team."""
        with _private.without_subclasses():
            return all(slot.mirrors(tensors[at]) for at, slot in self.slots.items()) and (
                self.extension is None or self.extension.mirrors(tensors)
            )

    def arrays(self, tensors: list[Tensor]) -> list[Any]:
        return [as_array(tensors[at]) for at in self.fed]

    def arguments_in(self, batch: Any) -> list[Any]:
        """The arrays that `run` would pass for another batch like its own, with None for the rest."""
        tensors: list[Tensor] = []
        flatten(batch, tensors)
        return [as_array(tensors[at]) if at < len(tensors) else None for at in self.fed]

    def will_update(self) -> None:
        """It comes before the call, since Ctrl-C may come just after that."""
        for at in self._updated:
            self.slots[at].changed()

    def run(self, tensors: list[Tensor], *more: Any, **options: Any) -> list[Tensor]:
        """Returns the result's tensors. `will_update` comes first."""
        outputs = [
            as_tensor(array) for array in self.function(*self.arrays(tensors), *more, **options)
        ]
        for passed, (_, line) in zip(reversed(outputs), reversed(self.graph.checks)):
            if not passed:
                raise FailedAssertion(
                    f"{line}: a check of the values failed here; call the function in plain "
                    "PyTorch to see its message"
                )
        count = len(self.graph.results)
        returned = count - len(self.capture.reassigned)
        for (table, name), value in zip(self.capture.reassigned, outputs[returned:]):
            table[name] = value
        with torch.no_grad():
            for at, value in zip(self.written_back, outputs[count:]):
                tensors[at].copy_(value)
        # So that autograd notices the updates, if it has saved one of these tensors.
        with _private.without_subclasses():
            torch.autograd.graph.increment_version([tensors[at] for at in self._updated])
        return outputs[:returned]

    def result_of(self, tensors: Sequence[Tensor]) -> Any:
        return unflatten(self.capture.tree, iter(tensors))
