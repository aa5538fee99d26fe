"""One run of the user's Python under export, and what it shows besides the graph.

That is which inputs autograd reaches, and what the Python does to its surroundings. All such
changes are undone afterwards.
"""

import contextlib
import sys
from collections.abc import Callable, Iterator
from dataclasses import dataclass, field
from typing import Any

import numpy as np
import torch
import torch.fx.traceback
from torch import Tensor

from .._errors import Error
from .._lines import Line, line_of, users_line
from . import _private
from ._surroundings import Survey
from ._trees import Tree, flatten, unflatten
from ._watch import Watch


@dataclass
class Request:
    """What to capture."""

    function: Callable[..., Any]
    tree: Tree  # Of (args, kwargs).
    arguments: list[Tensor]
    roots: list[Any]  # Of the surroundings. The capture adds what it comes across besides.
    # Picks the results that will be differentiated.
    differentiated: Callable[[Any], list[Tensor]]
    autocasts: bool = False
    scopes_of_len: dict[int, dict[str, Any]] = field(default_factory=dict)  # See Watch.


def _refuse_unseeded(seed: Any = None, make: Any = np.random.default_rng) -> Any:
    if seed is None:
        raise Error(
            f"{line_of(sys._getframe(1))}: every call would reuse these random numbers of NumPy's; "
            "draw them "
            "by torch.rand, or pass them in the batch"
        )
    return make(seed)


def _length(value: Any) -> Any:
    return value.shape[0] if isinstance(value, Tensor) and value.dim() else len(value)


@contextlib.contextmanager
def _substitutes(request: Request, watch: Watch) -> Iterator[None]:
    """Replaces the few things that a capture must see and that do not pass through Watch."""

    # Export would move an autocast block into a graph of its own, where its nodes lose their
    # origins. So PyTorch's autocast stays off, and the origins say where it would be on.
    def enter_autocast(autocast: torch.autocast) -> None:
        dtype = _private.dtype_cast_to(autocast)
        if dtype not in (None, torch.bfloat16):
            raise Error(
                f"{line_of(sys._getframe(1))}: tutti does not autocast to {dtype}; "
                "use torch.bfloat16"
            )
        watch.autocasts.append(dtype is not None)

    def exit_autocast(*_: Any) -> None:
        watch.autocasts.pop()

    watch.autocasts[:] = [request.autocasts]
    with contextlib.ExitStack() as stack:
        for owner, name, substitute in [
            (np.random, "default_rng", _refuse_unseeded),
            (torch.autocast, "__enter__", enter_autocast),
            (torch.autocast, "__exit__", exit_autocast),
            (torch, "is_autocast_enabled", lambda *_: watch.autocasts[-1]),
        ]:
            stack.callback(setattr, owner, name, getattr(owner, name))
            setattr(owner, name, substitute)
        for scope in request.scopes_of_len.values():
            scope["len"] = _length
            stack.callback(scope.pop, "len")
        yield


class Trace:
    """One run of the Python under export."""

    def __init__(self, request: Request, survey: Survey, runs: int = 1) -> None:
        self.request, self.survey, self.runs = request, survey, runs
        self.reassigned: list[tuple[dict[str, Any], str]] = []
        self.reached: set[int] = set()
        self.side_effect: str | None = None  # An attribute that the last run changed.

    def __call__(self, inputs: list[Tensor]) -> list[Tensor]:
        count, survey = len(self.request.arguments), self.survey
        self.places = {id(real): count + at for at, real in enumerate(survey.tensors)}
        self.watch = watch = Watch(
            {key: inputs[at] for key, at in self.places.items()}, survey.names
        )
        saved = [
            (table, dict(table))
            for module in survey.modules
            for table in _private.tables_of(module)
        ]
        try:
            for _ in range(self.runs):
                before = Survey(self.request.roots, names=True)
                with (
                    watch,
                    torch.fx.traceback.preserve_node_meta(),
                    _substitutes(self.request, watch),
                ):
                    args, kwargs = unflatten(self.request.tree, iter(inputs[:count]))
                    result = self.request.function(*args, **kwargs)
                    leaves: list[Any] = []
                    self.tree = flatten(result, leaves)
                    leaves = [
                        watch.stand_in(leaf) if isinstance(leaf, Tensor) else _as_tensor(leaf)
                        for leaf in leaves
                    ]
                watch.check_randomness(
                    last_line := watch.origins[-1].line if watch.origins else users_line()
                )
                watch.check_flags(last_line)
                held: list[Any] = []
                flatten((args, kwargs), held)
                self.changes_argument = not set(map(id, held)) <= set(map(id, inputs))
                new_values = self._take_reassigned(saved)
                after = Survey(self.request.roots)
                self.side_effect, self.stores_tensor = (
                    before.first_difference(after),
                    after.has_fakes,
                )
        finally:
            survey.restore()
        picked = watch.stand_in(self.request.differentiated(result))
        self.differentiated = [
            at for at, leaf in enumerate(leaves) if any(leaf is each for each in picked)
        ]
        self._follow_autograd(picked, inputs)
        return leaves + new_values

    def _take_reassigned(self, saved: list[tuple[dict[str, Any], dict[str, Any]]]) -> list[Tensor]:
        """Undoes each `self.mean = self.mean + ...`, which becomes an output instead."""
        self.reassigned, values = [], []
        for table, entries in saved:
            for name, old in entries.items():
                new = table.get(name)
                if (
                    id(old) in self.places
                    and new is not old
                    and isinstance(new, Tensor)
                    and not old.requires_grad
                    and new.dtype == old.dtype
                    and all(type(size) is int for size in new.shape)
                    and new.shape == old.shape
                ):
                    table[name] = old
                    self.reassigned.append((table, name))
                    values.append(self.watch.stand_in(new))
        return values

    def _follow_autograd(self, results: list[Tensor], inputs: list[Tensor]) -> None:
        places = {id(tensor): at for at, tensor in enumerate(inputs)} | self.places
        self.reached = {
            places[id(result)]
            for result in results
            if id(result) in places and result.requires_grad
        }
        pending, seen = [result.grad_fn for result in results], {None}
        while pending:
            if (step := pending.pop()) in seen:
                continue
            seen.add(step)
            if (at := places.get(id(getattr(step, "variable", None)))) is not None:
                self.reached.add(at)
            if (
                custom := _private.custom_function_of(step)
            ) and "tutti_recurrence" not in custom.__name__:
                code = getattr(custom.backward, "__code__", None)
                line = Line(code.co_filename, code.co_firstlineno) if code else users_line()
                raise Error(
                    f"{line}: the gradient passes through {custom.__name__}, whose backward is "
                    "lost in a capture; write it with ordinary ops and .detach(). If it is a hook, "
                    "or reentrant checkpointing, turn that off"
                )
            pending += [following for following, _ in step.next_functions]


def _as_tensor(size: Any) -> Tensor:
    kinds = {torch.SymInt: torch.int64, torch.SymFloat: torch.float64, torch.SymBool: torch.bool}
    return torch.scalar_tensor(size, dtype=kinds[type(size)])
