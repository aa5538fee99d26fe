"""tutti.torch.function: any module or function of tensors, run on a team."""

from collections.abc import Callable
from typing import Any

import torch
from torch import Tensor

from .. import _core as tt
from .._errors import Error
from ._cache import Cache
from ._program import Program
from ._tensors import as_array, as_tensor
from ._trees import flatten


def _input_like(name: str, like: tt.Expr) -> tuple[tt.Expr, tt.Expr]:
    """Returns an input, and its value shaped as `like`. An input can have `rows` only first."""
    if all(
        isinstance(extent, int) or (axis, extent) == (0, tt.rows)
        for axis, extent in enumerate(like.shape)
    ):
        return (placeholder := tt.input(name, like.dtype, like.shape)), placeholder
    placeholder = tt.input(
        name, like.dtype, [f"axis {axis} of {name}" for axis in range(like.ndim)]
    )
    return placeholder, tt.index(
        placeholder,
        [
            tt.arange(extent).reshape([1] * axis + [extent] + [1] * (like.ndim - axis - 1))
            for axis, extent in enumerate(like.shape)
        ],
    )


class _Gradients:
    """A program's backward pass, which repeats the forward one. It is compiled on first use."""

    def __init__(self, program: Program) -> None:
        self._program = program
        self.inputs = sorted(at for at in program.capture.reached if at in program.exprs)
        self._functions: dict[tuple[int, ...], tt.Function] = {}

    def takes(self, _: list[Tensor]) -> bool:
        return True

    def run(self, tensors: list[Tensor], seeds: dict[int, Tensor], **options: Any) -> list[Tensor]:
        program, which = self._program, tuple(seeds)
        if program.graph.is_random:
            raise Error(
                "the backward pass would draw other random numbers; use tutti.torch.trainer, or "
                "eval()"
            )
        if not program.takes(tensors):
            raise Error("a weight was replaced between this call and its backward pass")
        if which not in self._functions:
            results = [program.graph.results[at] for at in which]
            inputs, shaped = zip(
                *(_input_like(f"gradient {at}", result) for at, result in zip(which, results))
            )
            total = sum(
                (result * seed).sum().astype(float) for result, seed in zip(results, shaped)
            )
            gradients = tt.grad(total, [program.exprs[at] for at in self.inputs])
            self._functions[which] = program.team.function(
                [*program.inputs, *inputs], gradients, name="backward"
            )
        arrays = [*program.arrays(tensors), *(as_array(seed) for seed in seeds.values())]
        return [as_tensor(array) for array in self._functions[which](*arrays, **options)]


class _Call(torch.autograd.Function):  # type: ignore[misc]
    @staticmethod
    def forward(
        context: Any, program: Program, tensors: list[Tensor], options: Any, *wanting: Tensor
    ) -> Any:
        context.call = program, tensors, options
        context.set_materialize_grads(False)
        program.will_update()
        results = program.run(tensors, **options)
        context.save_for_backward(*wanting)
        context.mark_non_differentiable(
            *(each for at, each in enumerate(results) if at not in program.capture.differentiated)
        )
        return tuple(results)

    @staticmethod
    @torch.autograd.function.once_differentiable  # type: ignore[untyped-decorator]
    def backward(context: Any, *seeds: Tensor | None) -> Any:
        program, tensors, options = context.call
        context.saved_tensors  # This raises if one of them has changed.
        given = {at: seed for at, seed in enumerate(seeds) if seed is not None}
        return (
            None,
            None,
            None,
            *(
                program.extension.run(tensors, given, **options)
                if given
                else [None] * len(program.extension.inputs)
            ),
        )


def _has_gradient(value: Any) -> list[Tensor]:
    leaves: list[Any] = []
    flatten(value, leaves)
    return [leaf for leaf in leaves if isinstance(leaf, Tensor) and leaf.requires_grad]


class Function:
    """What tutti.torch.function returns. Call it as you would the original."""

    def __init__(
        self,
        team: tt.Team,
        function: Callable[..., Any],
        slices: int,
        shard: bool,
        autocast: torch.dtype | None,
    ) -> None:
        if not callable(function):
            raise Error(f"expected a module or a function, not a {type(function).__name__}")
        self._name = getattr(function, "__name__", type(function).__name__)
        self._options = {"slices": slices, "own_rows": shard}
        self._differentiates = False
        self._cache = Cache(team, function, [function], self._differentiated, shard, autocast)

    def _differentiated(self, result: Any) -> list[Tensor]:
        return _has_gradient(result) if self._differentiates else []

    @property
    def captures(self) -> int:
        """How often PyTorch has captured the function so far."""
        return self._cache.captures

    def _finish(self, program: Program, _: list[Tensor]) -> None:
        program.extension = _Gradients(program)
        program.compile(self._name)

    def __call__(self, /, *args: Any, **kwargs: Any) -> Any:
        self._differentiates = torch.is_grad_enabled() and bool(_has_gradient((args, kwargs)))
        if self._differentiates and self._options["own_rows"]:
            raise Error(
                "with shard=True no argument may require a gradient; use tutti.torch.trainer"
            )
        found = self._cache.find(args, kwargs, None, self._finish)
        program, tensors = found.program, found.tensors
        if wanting := [tensors[at] for at in program.extension.inputs]:
            return program.result_of(_Call.apply(program, tensors, self._options, *wanting))
        program.will_update()
        return program.result_of(program.run(tensors, **self._options))


def function(
    team: tt.Team,
    f: Callable[..., Any],
    *,
    slices: int = 1,
    shard: bool = False,
    autocast: torch.dtype | None = None,
) -> Function:
    """Returns a function that computes what `f`, a module or any function of tensors, does.

    It takes the same arguments, and returns the same structure of tensors. It sees the weights as
    they are at each call. Its results have gradients only if one of its arguments requires one.

    slices: each worker runs its rows in this many micro-batches, to save memory.
    shard: under mpirun, each host passes only its own rows, and gets the results for all.
    autocast: with torch.bfloat16, products, convolutions and attention take bfloat16.
    """
    return Function(team, f, slices, shard, autocast)
