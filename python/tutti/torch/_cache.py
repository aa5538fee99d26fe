"""Finds the compiled function that fits a call of the user's Python, or makes one.

There are two levels. A Capture is PyTorch's graph, which takes seconds to make, and serves while
the surroundings stay the same and its domain has the shapes. A Program is tutti's function for one
capture and one choice of Dims.
"""

import functools
import pickle
import warnings
from collections.abc import Callable, Hashable
from dataclasses import dataclass, field
from typing import Any

import torch
from torch import Tensor

from .. import _core as tt
from .._errors import Error
from .._lines import users_line
from . import _weights
from ._capture import Capture, capture
from ._program import Program
from ._sizes import Shapes, Sizes, Values, holds
from ._surroundings import Survey
from ._trace import Request
from ._trees import Tree, flatten, plain_values

_MOST_KEPT = 32  # Of captures, and of programs for each. The least recently used one goes.


@dataclass
class _Entry:
    signature: Any  # All of a call but its sizes and values.
    facts: list[Any]
    capture: Capture
    is_provisional: bool  # We fixed a size ourselves, that of an image or an axis of 1.
    programs: list[tuple[Hashable, Program]] = field(default_factory=list)

    def __post_init__(self) -> None:
        self.values_for = functools.lru_cache(1024)(self.capture.domain.values_for)
        # Whether a program, by its id, fits these shapes.
        self.fits: dict[tuple[int, Shapes], bool] = {}


@dataclass
class Found:
    """A program, and the tensors for one call of it."""

    program: Program
    tensors: list[Tensor]
    # If set, the program is a guess, and this tells whether it is right. It does not use the team.
    is_right: Callable[[], bool] | None = None


@dataclass
class _Latest:
    key: Any  # The signature, the shapes and the variant.
    survey: Survey
    program: Program
    releases: int
    repeats: int = 0  # Of calls in a row that have found just this.


def _use(items: list[Any], item: Any) -> None:
    """Puts the item first, and drops the last if there are too many."""
    if not items or items[0] is not item:
        items[:] = [item, *(other for other in items if other is not item)][:_MOST_KEPT]


class Cache:
    """The programs of one Python function on one team."""

    def __init__(
        self,
        team: tt.Team,
        function: Callable[..., Any],
        roots: list[Any],
        differentiated: Callable[[Any], list[Tensor]],
        shard: bool,
        autocast: torch.dtype | None,
    ) -> None:
        if autocast not in (None, torch.bfloat16):
            raise Error(f"autocast is torch.bfloat16 or None, not {autocast!r}")
        self._autocasts = autocast is not None
        if not isinstance(team, tt.Team):
            raise Error(
                f"the first argument is a team, from tutti.fork(), and not a {type(team).__name__}"
            )
        self._team, self._function, self._roots = team, function, roots
        self._differentiated, self._shard = differentiated, shard
        self._entries: list[_Entry] = []
        self._warned: set[str] = set()
        self._translations = 0
        self.captures = 0
        self._latest: _Latest | None = None
        self._patience = 1  # The repeats after which a guess is made. A wrong one doubles it.

    def _warn(self, topic: str, message: str) -> None:
        if topic not in self._warned:
            self._warned.add(topic)
            line = users_line()
            warnings.warn_explicit(f"tutti: {message}", UserWarning, line.file, line.number)

    def _whole_shapes(self, arguments: list[Tensor]) -> Shapes:
        shapes = tuple(tuple(tensor.shape) for tensor in arguments)
        if not self._shard or self._team.hosts == 1:
            return shapes
        hosts = [pickle.loads(each) for each in self._team.from_each_host(pickle.dumps(shapes))]
        if len({tuple((len(shape), shape[1:]) for shape in host) for host in hosts}) > 1:
            raise Error(
                f"with shard=True the hosts' batches may differ only in their rows, but they are "
                f"{hosts}; pad them to the same lengths"
            )
        rows = [next((shape[0] for shape in host if shape), 0) for host in hosts]
        return tuple(
            (sum(rows), *each[0][1:])
            if all(shape[:1] == (own,) for shape, own in zip(each, rows))
            else each[0]
            for each in zip(*hosts)
        )

    def find(
        self,
        args: Any,
        kwargs: Any,
        variant: Hashable,
        finish: Callable[[Program, list[Tensor]], None],
        may_guess: bool = False,
    ) -> Found:
        """Returns the call's program and its inputs. `finish` compiles one for the `variant`.

        To survey a large model takes milliseconds, for which GPUs would stand idle. So with
        `may_guess`, a call that looks like the last few is taken to have their program.
        """
        arguments: list[Tensor] = []
        tree = flatten((args, kwargs), arguments)
        if torch.is_autocast_enabled("cpu") or torch.is_autocast_enabled("cuda"):
            raise Error(
                "call this outside torch.autocast, and make it with autocast=torch.bfloat16"
            )
        if not torch.is_grad_enabled():
            arguments = [tensor.detach() for tensor in arguments]
        shapes = self._whole_shapes(arguments)
        signature = (
            tree,
            torch.get_default_dtype(),
            torch.is_grad_enabled(),
            [(tensor.dtype, tensor.ndim, tensor.requires_grad) for tensor in arguments],
        )
        given = [value for value in plain_values(tree) if callable(value)]
        key, latest = (signature, shapes, variant), self._latest
        if latest is not None and (latest.key, latest.releases) != (key, _weights.releases()):
            latest = None
        if may_guess and latest is not None and latest.repeats >= self._patience:
            return self._guess(latest, arguments, given)
        self._latest = None
        survey = Survey([*given, *self._roots])
        alike = [
            entry
            for entry in self._entries
            if entry.signature == signature and entry.facts == survey.facts
        ]
        entry = next((entry for entry in alike if entry.values_for(shapes) is not None), None)
        if entry is None:
            made = self._capture(tree, arguments, given, shapes, alike)
            survey = Survey([*given, *self._roots])
            entry = _Entry(
                signature,
                survey.facts,
                made,
                not alike and any(len(shape) >= 4 or 1 in shape[1:] for shape in shapes),
            )
        _use(self._entries, entry)

        tensors, values = arguments + survey.tensors, entry.values_for(shapes)
        assert values is not None
        for listed in entry.programs:
            made_for, program = listed
            if (pair := (id(program), shapes)) not in entry.fits:
                entry.fits[pair] = holds(program.sizes.conditions, values)
            if made_for == variant and entry.fits[pair] and program.takes(tensors):
                break
        else:
            entry.fits.clear()
            replaced = {id(table[name]) for table, name in entry.capture.reassigned}
            kept = {
                len(arguments) + at
                for at in survey.registered
                if id(survey.tensors[at]) not in replaced
            }
            listed = (
                variant,
                (program := self._translate(entry.capture, values, tensors, kept, finish)),
            )
        _use(entry.programs, listed)
        if may_guess:
            self._latest = _Latest(key, survey, program, _weights.releases())
            if latest is not None and latest.program is program and latest.survey.equals(survey):
                self._latest.repeats = latest.repeats + 1
        return Found(program, tensors)

    def _guess(self, latest: _Latest, arguments: list[Tensor], given: list[Any]) -> Found:
        tensors = arguments + latest.survey.tensors

        def is_right() -> bool:
            survey = Survey([*given, *self._roots])
            return survey.equals(latest.survey) and latest.program.mirrors(tensors)

        return Found(latest.program, tensors, is_right)

    def guessed_wrong(self) -> None:
        self._latest = None
        self._patience *= 2

    def _capture(
        self,
        tree: Tree,
        arguments: list[Tensor],
        given: list[Any],
        shapes: Shapes,
        alike: list[_Entry],
    ) -> Capture:
        request = Request(
            self._function,
            tree,
            arguments,
            [*given, *self._roots],
            self._differentiated,
            self._autocasts,
        )
        made = capture(request, shapes, images_vary=bool(alike))
        self._roots[:] = request.roots[len(given) :]
        self.captures += 1
        for notice in made.notices:
            self._warn(notice, notice)
        if sum(not entry.is_provisional for entry in alike):
            self._warn(
                "sizes",
                "PyTorch's export has fixed a size of this model, so it is captured anew for "
                "each size; pad to a few sizes if that is slow",
            )
        elif self.captures - len(alike) > 5:
            self._warn(
                "values",
                "this function has been captured many times, since a plain value in the batch "
                "or an attribute keeps changing; make that a tensor, or leave it out, as you can "
                "file names",
            )
        return made

    def _translate(
        self,
        made: Capture,
        values: Values,
        tensors: list[Tensor],
        kept: set[int],
        finish: Callable[[Program, list[Tensor]], None],
    ) -> Program:
        """Keeps as many sizes symbolic as the ops allow. The rows matter most."""
        failure = None
        choices = [(True, True), (True, False), (False, False)]
        for splits, names in choices if values else choices[-1:]:
            sizes = Sizes(values)
            sizes.choose(made.domain, splits, names)
            try:
                program = Program(self._team, made, sizes, tensors, kept)
                finish(program, tensors)
            except Error as error:
                failure = error
                continue
            if any(made.domain.shapes) and not any(
                expr.shape[:1] == (tt.rows,) for expr in program.inputs
            ):
                cause = failure or "the model fixes their number"
                reason = f"the batch cannot be split by rows, since {cause}"
                if self._shard:
                    raise Error(f"shard=True does not work here: {reason}")
                # CPU workers share each op instead.
                if self._team.device == "cuda" and self._team.size > 1:
                    self._warn("sizes", f"every GPU repeats all the work: {reason}")
            self._translations += failure is not None
            if self._translations > 1:
                self._warn("sizes", f"this model is compiled anew for each size, since {failure}")
            return program
        assert failure is not None
        raise Error(str(failure)) from None
