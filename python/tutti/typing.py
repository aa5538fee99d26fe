"""The types that tutti's signatures are written in, for annotating your own functions."""

from collections.abc import Callable, Iterable, Mapping, Sequence
from typing import Any, Literal, Protocol, TypeAlias

import numpy as np
import numpy.typing as npt

from ._core import Dim, Expr, Shared


class SupportsDLPack(Protocol):
    """An array of any library, such as a PyTorch tensor."""

    def __dlpack_device__(self) -> Any: ...


Array: TypeAlias = npt.NDArray[Any]
ArrayLike: TypeAlias = npt.ArrayLike | SupportsDLPack
ExprLike: TypeAlias = Expr | Dim | float | np.generic | Array
Extent: TypeAlias = int | Dim
DimLike: TypeAlias = int | str | Dim
Axes: TypeAlias = int | Sequence[int]
PadWidths: TypeAlias = DimLike | tuple[DimLike, DimLike] | Sequence[tuple[DimLike, DimLike]]
Selection: TypeAlias = slice | Sequence[int] | Array | SupportsDLPack

Reduce: TypeAlias = Literal["avg", "sum", "prod", "max", "min", "gather", "none"]
Scope: TypeAlias = Literal["team", "worker"]
Join: TypeAlias = Literal["stack", "concat"]
Device: TypeAlias = Literal["automatic", "cpu", "cuda", "reference"]
Cell: TypeAlias = Literal["tanh", "relu", "lstm", "gru"]
Interpolation: TypeAlias = Literal["nearest", "linear"]
PadMode: TypeAlias = Literal["constant", "reflect", "replicate", "edge"]
Precision: TypeAlias = Literal["f32", "bf16"]
Halves: TypeAlias = Literal["widen", "keep"]
Sync: TypeAlias = Literal["global", "average", "local"]
WeightLayout: TypeAlias = Literal["by_shapes", "lasagne", "pytorch"]

Output: TypeAlias = Expr | tuple[Expr, Reduce]
Outputs: TypeAlias = Output | Sequence[Output] | Mapping[Any, Output]
UpdateLike: TypeAlias = tuple[Shared, ExprLike] | tuple[Shared, ExprLike, Scope]
Updates: TypeAlias = Mapping[Shared, ExprLike] | Iterable[UpdateLike]
Initializer: TypeAlias = Callable[[tuple[int, ...], int], ArrayLike]
