"""tutti.torch.trainer: one training step of a PyTorch model and its optimizer, on a team."""

import functools
import gc
import math
from collections.abc import Callable, Iterable, Iterator, Mapping
from typing import Any

import torch
from torch import Tensor

from .. import _core as tt
from .._errors import Error
from . import _optimizers, _private
from ._cache import Cache, Found
from ._descent import Descent
from ._feeder import Feeder
from ._program import Program


def _loss_in(result: Any) -> Tensor:
    """The result is the loss, a tuple that starts with it, or a dict with the key "loss"."""
    loss = result.get("loss") if isinstance(result, Mapping) else result
    loss = loss[0] if isinstance(loss, (tuple, list)) and loss else loss
    if (
        not isinstance(loss, Tensor)
        or not loss.is_floating_point()
        or any(size != 1 for size in loss.shape)
    ):
        found = (
            f"{loss.dtype} tensor of {loss.dim()} axes"
            if isinstance(loss, Tensor)
            else type(loss).__name__
        )
        raise Error(
            f"the loss must be a floating-point tensor with one element, not a {found}; take its "
            "mean, and see that the batch has its labels"
        )
    return loss


class _Check:
    """Tests a guess of the cache during its call. If it raises, the call changes nothing."""

    def __init__(self, is_right: Callable[[], bool], when_right: Callable[[], None]) -> None:
        self._is_right, self._when_right = is_right, when_right
        self.has_passed = False

    def __call__(self) -> None:
        # A finalizer that used the team would wait for the call, which waits for this.
        collects = gc.isenabled()
        gc.disable()
        try:
            self.has_passed = self._is_right()
        finally:
            if collects:
                gc.enable()
        if not self.has_passed:
            raise Error("the model has changed since the last step")
        self._when_right()


class Trainer:
    """What tutti.torch.trainer returns. Each call takes one step."""

    def __init__(
        self,
        team: tt.Team,
        model: torch.nn.Module,
        optimizer: torch.optim.Optimizer,
        loss: Callable[[Any, Any], Any],
        clip_norm: float | None,
        shard: bool,
        autocast: torch.dtype | None,
    ) -> None:
        if type(optimizer) not in _optimizers.RULES:
            known = ", ".join(kind.__name__ for kind in _optimizers.RULES)
            raise Error(
                f"tutti has no rule for {type(optimizer).__qualname__}; use one of torch.optim's "
                f"{known}"
            )
        if not callable(loss):
            raise Error(
                "`loss` is a function of the model and a batch, as in lambda model, batch: "
                "model(**batch).loss"
            )
        if clip_norm is not None and not clip_norm > 0:
            raise Error(f"clip_norm must be above 0, or None, not {clip_norm}")
        self._team, self._optimizer, self._shard = team, optimizer, shard
        self._clip_norm = None if clip_norm == math.inf else clip_norm
        self._cache = Cache(
            team,
            functools.partial(loss, model),
            [model, loss],
            lambda result: [_loss_in(result)],
            shard,
            autocast,
        )

    @property
    def captures(self) -> int:
        """How often PyTorch has captured the model so far."""
        return self._cache.captures

    def _finish(self, program: Program, tensors: list[Tensor]) -> None:
        program.extension = Descent(program, tensors, self._optimizer, self._clip_norm)
        program.compile("step", program.extension.inputs)

    def __call__(self, batch: Any, *, slices: int = 1) -> Any:
        """Takes one step, and returns what `loss` did. If this raises, nothing has changed.

        With `slices`, each worker runs its rows in that many micro-batches, to save memory.
        """
        return self._step(batch, slices)

    def _find(self, batch: Any) -> Found:
        if _private.has_step_hooks(self._optimizer):
            raise Error(
                "tutti takes the optimizer's step itself, and cannot call its hooks; remove them"
            )
        variant = tuple(
            (tuple(map(id, group["params"])), _optimizers.flags_of(group))
            for group in self._optimizer.param_groups
        )
        may_guess = self._team.device == "cuda" and self._team.hosts == 1
        with torch.enable_grad():
            return self._cache.find((batch,), {}, variant, self._finish, may_guess)

    def _step(
        self,
        batch: Any,
        slices: int,
        following: Any = None,
        when_found: Callable[[], None] = lambda: None,
    ) -> Any:
        """`when_found` is called once nothing more needs to look at the model's surroundings."""
        found = self._find(batch)
        program, tensors = found.program, found.tensors
        options: dict[str, Any] = {"slices": slices, "own_rows": self._shard}
        if following is not None:
            options["next_inputs"] = program.arguments_in(following)
        if found.is_right is None:
            when_found()
            program.extension.will_update()
            return program.result_of(program.extension.run(tensors, **options))
        check = _Check(found.is_right, when_found)
        try:
            return program.result_of(program.extension.run(tensors, _meanwhile=check, **options))
        except Exception:
            if check.has_passed:
                raise
        self._cache.guessed_wrong()
        return self._step(batch, slices, following, when_found)

    def over(self, batches: Iterable[Any], *, slices: int = 1) -> Iterator[Any]:
        """Yields each batch's step's result. During a step, a thread fetches a later batch."""
        with Feeder(self._team, batches) as feeder:
            for batch, following in feeder:
                # The loader runs beside neither a capture nor the loop's body, only beside the
                # team.
                result = self._step(batch, slices, following, feeder.start_fetching)
                feeder.wait()
                yield result


def trainer(
    team: tt.Team,
    model: torch.nn.Module,
    optimizer: torch.optim.Optimizer,
    loss: Callable[[Any, Any], Any],
    *,
    clip_norm: float | None = None,
    shard: bool = False,
    autocast: torch.dtype | None = None,
) -> Trainer:
    """Returns a function that takes one step of the optimizer on a batch, as one device would.

    loss: is called as loss(model, batch), and returns the loss, a tuple that starts with it, or a
        dict with the key "loss". A step returns the same.
    clip_norm: scales the gradients to a joint norm of at most this, as clip_grad_norm_ does.
    shard: under mpirun, each host passes only its own rows of the batch.
    autocast: with torch.bfloat16, products, convolutions and attention take bfloat16.
    """
    return Trainer(team, model, optimizer, loss, clip_norm, shard, autocast)
