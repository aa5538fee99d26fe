"""Fetches a loader's batches into shared memory, ahead of the steps that take them."""

from collections import deque
from collections.abc import Iterable, Iterator
from concurrent.futures import Future, ThreadPoolExecutor
from typing import Any

import numpy as np
from torch import Tensor

from .. import _core as tt
from ..typing import Array
from ._tensors import as_array, as_tensor, stored_dtype_of
from ._trees import flatten, unflatten


class Feeder:
    """GPUs copy the following batch during a step, so for them the loader is two batches ahead."""

    def __init__(self, team: tt.Team, batches: Iterable[Any]) -> None:
        self._team, self._remaining = team, iter(batches)
        self._lead = 2 if team.device == "cuda" else 1
        self._thread = ThreadPoolExecutor(1)
        self._fetched: deque[Future[list[Any]]] = deque()
        self._has_ended = False
        # For each batch under way, the memory of its tensors. It is used again, since new pages take
        # longer than a step to map and to lock.
        self._rooms: deque[dict[int, Array]] = deque({} for _ in range(self._lead + 1))

    def __enter__(self) -> "Feeder":
        return self

    def __exit__(self, *_: object) -> None:
        self._thread.shutdown()

    def __iter__(self) -> Iterator[tuple[Any, Any]]:
        """Yields each batch, with the following one if that is known, and else None."""
        for _ in range(self._lead):  # A loader may have to start on the main thread.
            future: Future[list[Any]] = Future()
            self._fetched.append(future)
            try:
                future.set_result(self._fetch())
            except Exception as error:
                future.set_exception(error)
        while staged := self._fetched.popleft().result():
            known = [each.result() for each in self._fetched if each.exception() is None]
            yield staged[0], known[0][0] if known and known[0] else None

    def start_fetching(self) -> None:
        self._fetched.append(self._thread.submit(self._fetch))

    def wait(self) -> None:
        self._fetched[-1].exception()

    def _fetch(self) -> list[Any]:
        """Returns the next batch as a list of one, or else an empty list."""
        if self._has_ended:
            return []
        self._has_ended = True  # Also if the loader fails.
        for batch in self._remaining:
            tensors: list[Tensor] = []
            tree = flatten(batch, tensors)
            self._rooms.rotate()
            staged = unflatten(tree, (self._stage(at, each) for at, each in enumerate(tensors)))
            self._has_ended = False
            return [staged]
        return []

    def _stage(self, at: int, tensor: Tensor) -> Tensor:
        dtype, room = stored_dtype_of(tensor.dtype), self._rooms[0]
        if tensor.requires_grad or tensor.numel() == 0:
            return tensor
        count = tensor.numel()
        if at not in room or room[at].dtype != dtype or len(room[at]) < count:
            room[at] = self._team.data(dtype, [count + count // 2 if at in room else count])
        staged = room[at][:count].reshape(tensor.shape)
        # PyTorch copies with all its threads, which would hold up workers on the CPU.
        if self._team.device == "cuda":
            return as_tensor(staged).copy_(tensor)
        np.copyto(staged, as_array(tensor))
        return as_tensor(staged)
