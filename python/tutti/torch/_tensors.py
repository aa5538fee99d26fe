"""Converts between PyTorch's tensors and NumPy's arrays, without a copy where the two allow."""

from typing import Any

import numpy as np
import torch
from torch import Tensor

from .._arrays import BFLOAT16
from .._errors import Error
from ..typing import Array

HALVES = (torch.bfloat16, torch.float16)
_DTYPES = {
    getattr(torch, name): np.dtype(name)
    for name in ("bool", "uint8", "int32", "int64", "float32", "float64", "bfloat16", "float16")
}


def stored_dtype_of(dtype: torch.dtype) -> np.dtype[Any]:
    if dtype not in _DTYPES:
        raise Error(
            f"tutti has no {dtype}; convert the model and the batch to one of "
            f"{', '.join(map(str, _DTYPES))}"
        )
    return _DTYPES[dtype]


def dtype_of(dtype: torch.dtype) -> np.dtype[Any]:
    """Returns the dtype in which such a tensor is computed with: 16-bit floats are widened."""
    return stored_dtype_of(torch.float32 if dtype in HALVES else dtype)


# PyTorch and NumPy share bfloat16 only as its bits.
def as_array(tensor: Tensor) -> Array:
    array: Array
    if tensor.dtype == torch.bfloat16:
        array = tensor.detach().view(torch.int16).numpy(force=True).view(BFLOAT16)
    else:
        array = tensor.numpy(force=True)
    return array


def as_tensor(array: Array) -> Tensor:
    if array.dtype == BFLOAT16:
        return torch.from_numpy(array.view(np.int16)).view(torch.bfloat16)
    return torch.from_numpy(array)
