"""Matrix products and linear algebra."""

from typing import Any

import numpy as np
import torch

from ... import _core as tt
from ..._core import Expr
from .reductions import vector_norm
from .table import aligned, aten, current, fixed, lowers, product


@lowers(aten.mm.default, aten.bmm.default, aten.mv, aten.dot, aten.vdot, aten.matmul)
def _matmul(a: Expr, b: Expr) -> Expr:
    return product(tt.matmul, *(aligned(a, b) if min(a.ndim, b.ndim) > 2 else (a, b)))


@lowers(aten.linear.default)
def _linear(x: Expr, weight: Expr, bias: Expr | None) -> Expr:
    y = product(tt.matmul, x, weight.T)
    return y if bias is None else y + bias


@lowers(aten.addmm.default, aten.baddbmm.default)
def _add_product(bias: Expr, a: Expr, b: Expr, *, beta: float, alpha: float) -> Expr:
    y = _matmul(a, b) if alpha == 1 else _matmul(a, b) * alpha
    return y if beta == 0 else y + aligned(y, bias if beta == 1 else bias * beta)[1]


@lowers(aten._cdist_forward.default)
def _distances(a: Expr, b: Expr, order: float, compute_mode: Any) -> Expr:
    first, second = aligned(a[..., :, None, :], b[..., None, :, :])
    return vector_norm(first - second, order, -1, False)


@lowers(aten._pdist_forward.default)
def _distances_of_pairs(x: Expr, order: float) -> Expr:
    first, second = np.triu_indices(fixed(x.shape[0]), 1)
    return vector_norm(x[first] - x[second], order, -1, False)


# A matrix that is singular, or not positive definite, fails the call.
lowers(aten.linalg_inv.default)(lambda a: tt.inverse(a))
lowers(aten.linalg_cholesky.default)(
    lambda a, *, upper: tt.cholesky(a.mT).mT if upper else tt.cholesky(a)
)
lowers(aten.cholesky.default)(lambda a, upper: tt.cholesky(a.mT).mT if upper else tt.cholesky(a))
lowers(aten.logdet.default)(lambda a: tt.logdet(a))
lowers(aten.linalg_eigvalsh.default)(
    lambda a, half: tt.eigh(a if half.upper() == "L" else a.mT).values
)


@lowers(aten.linalg_solve.default)
def _solve(a: Expr, b: Expr, *, left: bool) -> Expr:
    if b.ndim == 1 or b.shape == a.shape[:-1]:
        return tt.solve(a if left else a.mT, b[..., None]).squeeze(-1)
    return tt.solve(a, b) if left else tt.solve(a.mT, b.mT).mT


@lowers(aten.linalg_solve_triangular.default)
def _solve_triangular(a: Expr, b: Expr, *, upper: bool, left: bool, unitriangular: bool) -> Expr:
    a = tt.triu(a, int(unitriangular)) if upper else tt.tril(a, -int(unitriangular))
    if unitriangular:
        a = a + tt.one_hot(tt.arange(a.shape[-1]), a.shape[-1], a.dtype)
    return tt.solve(a, b) if left else tt.solve(a.mT, b.mT).mT


@lowers(aten.scaled_dot_product_attention.default)
def _attention(
    queries: Expr,
    keys: Expr,
    values: Expr,
    mask: Expr | None,
    dropout: float,
    causal: bool,
    *,
    scale: float | None,
    enable_gqa: bool,
) -> Expr:
    queries, keys, values = (
        each.reshape((1,) * (len(current().shape()) - each.ndim) + each.shape)
        for each in (queries, keys, values)
    )
    if mask is not None:
        mask = mask.reshape((1,) * (queries.ndim - mask.ndim) + mask.shape)
    bias = None if mask is None or mask.dtype == bool else mask.astype(queries.dtype)
    mask = mask if bias is None else None
    if causal and (mask is not None or queries.shape[-2] != keys.shape[-2]):
        # PyTorch lines the first query up with the first key, and tutti the last with the last.
        earlier = tt.arange(keys.shape[-2])[None] <= tt.arange(queries.shape[-2])[:, None]
        mask, causal = earlier if mask is None else mask & earlier, False
    if isinstance(scale, Expr):
        queries, scale = queries * scale.astype(queries.dtype), 1.0

    def attend(queries: Expr, keys: Expr, values: Expr, bias: Expr | None = None) -> Expr:
        return tt.attention(
            queries, keys, values, mask=mask, bias=bias, causal=causal, dropout=dropout, scale=scale
        )

    if bias is None:
        return product(attend, queries, keys, values)
    if current().multiplies_in_bf16():  # The lowest float32, a common mask, would round to -inf.
        bias = tt.where(tt.isfinite(bias), tt.maximum(bias, torch.finfo(torch.bfloat16).min), bias)
    return product(attend, queries, keys, values, bias)


@lowers(aten.addbmm.default)
def _add_sum_of_products(bias: Expr, a: Expr, b: Expr, *, beta: float, alpha: float) -> Expr:
    return _add_product(
        bias,
        a.swapaxes(0, 1).flatten(1),
        b.reshape(b.shape[0] * b.shape[1], b.shape[2]),
        beta=beta,
        alpha=alpha,
    )


@lowers(aten.triangular_solve.default)
def _triangular_solve(
    b: Expr, a: Expr, upper: bool, transposed: bool, unit: bool
) -> tuple[Expr, Expr]:
    solution = _solve_triangular(
        a.mT if transposed else a, b, upper=upper != transposed, left=True, unitriangular=unit
    )
    return solution, tt.broadcast_to(a, current().shape(1))


def _from_factor(factor: Expr, upper: bool) -> Expr:
    lower = factor.mT if upper else factor
    lower = lower - tt.stop_gradient(
        tt.triu(lower, 1)
    )  # In PyTorch the half that is not read has a gradient.
    return lower @ lower.mT


lowers(aten.cholesky_solve.default)(
    lambda b, factor, upper: tt.solve(_from_factor(factor, upper), b)
)
lowers(aten.cholesky_inverse.default)(lambda factor, upper: tt.inverse(_from_factor(factor, upper)))


@lowers(aten.bilinear.default)
def _bilinear(a: Expr, b: Expr, weight: Expr, bias: Expr | None) -> Expr:
    y = tt.einsum("...i,oij,...j->...o", a, weight, b)
    return y if bias is None else y + bias
