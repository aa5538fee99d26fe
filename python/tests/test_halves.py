"""bfloat16 and float16 in arrays, files and functions, against NumPy and ml_dtypes."""

import numpy as np
import pytest
import tutti as tt
from ml_dtypes import bfloat16
from numpy.testing import assert_allclose, assert_array_equal

halves = pytest.mark.parametrize("half", [bfloat16, np.float16])
RANDOM = np.random.default_rng(0)
X = RANDOM.normal(size=(7, 40)).astype(np.float32)
W = RANDOM.normal(size=(40, 5)).astype(np.float32)


def rounded(array):
    return array.astype(bfloat16).astype(float)


@halves
def test_arithmetic_is_in_f32_and_is_rounded_once(team, half):
    x = tt.input("x", half, [tt.rows, 40])
    given = X.astype(half)
    wide = given.astype(np.float32)
    moved, computed, total = team.function(
        [x], [tt.concatenate([x, x[:, ::2]], 1), x * x + x, x.sum(0)]
    )(given)
    assert moved.dtype == computed.dtype == total.dtype == half
    assert_array_equal(moved, np.concatenate([given, given[:, ::2]], 1))
    assert_array_equal(computed, (wide * wide + wide).astype(half))
    assert_array_equal(total, wide.sum(0, float).astype(half))


@halves
def test_a_cast_rounds(team, half):
    x = tt.input("x", np.float32, [tt.rows, 40])
    assert_array_equal(
        team.function([x], x.astype(half).astype(np.float32))(X), X.astype(half).astype(np.float32)
    )


@halves
def test_a_variable_and_a_strided_argument_keep_their_bits(team, half):
    weights = tt.shared("weights", W.astype(half))
    x = tt.input("x", half, [40, 5])
    team.function([x], [], {weights: tt.maximum(weights, x)})(X[:5].astype(half).T)
    assert_array_equal(team.get(weights), np.maximum(W, X[:5].T).astype(half))


@halves
def test_files_widen_unless_asked_to_keep(tmp_path, half):
    path = tmp_path / "weights.safetensors"
    tt.save_safetensors(path, {"w": W.astype(half)})
    for load in (tt.load_safetensors, tt.map_safetensors):
        assert load(path)["w"].dtype == np.float32
        assert load(path, halves="keep")["w"].dtype == half
        assert_array_equal(load(path, halves="keep")["w"], W.astype(half))


def test_npy_has_no_bfloat16(tmp_path):
    with pytest.raises(tt.Error, match="bf16"):
        tt.save_npy(tmp_path / "w.npy", W.astype(bfloat16))


def test_precision_rounds_the_factors_of_products_and_keeps_weight_gradients_wide(team):
    x, w = tt.input("x", np.float32, [tt.rows, 40]), tt.shared("w", W)
    y = x @ w
    outputs = [y, tt.grad((y * x[:, :5]).sum(), w), x.sum(0)]
    product, gradient, total = team.function([x], outputs, precision="bf16")(X)
    assert product.dtype == gradient.dtype == np.float32
    assert_array_equal(product, rounded(rounded(X) @ rounded(W)))
    assert_allclose(gradient, rounded(X).T @ rounded(X[:, :5]), atol=1e-5)
    assert_allclose(total, X.sum(0, float), atol=1e-6)


@halves
def test_casts_and_comparisons_see_rounded_values(team, half):
    x = tt.input("x", half, [2])
    given = np.array([0.1, 1e30 if half is bfloat16 else 300], half)
    with np.errstate(over="ignore"):
        wanted = [
            np.isinf(given * given),
            (given + np.array(257, half)).astype(np.float32),
            [True, False],
        ]
    outputs = [tt.isinf(x * x), (x + np.array(257, half)).astype(np.float32), x == 0.1]
    for got, expected in zip(team.function([x], outputs)(given), wanted, strict=True):
        assert_array_equal(got, expected)


@halves
def test_a_kernel_takes_and_gives_them_on_every_rank(team, half):
    x = tt.input("x", half, [tt.rows, 40])
    result = tt.kernel("negate", np.negative)([x], half, x.shape)
    assert_array_equal(team.function([x], result)(X.astype(half)), -X.astype(half))
