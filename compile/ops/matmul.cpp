// Matrix multiplication, with NumPy's rules for vectors and for batches of matrices.
#include "compile/ops/build.hpp"

namespace tutti::detail {
namespace {

Dims batch_dims(const Expr& x) { return {x.dims().begin(), x.dims().end() - 2}; }

Expr matmul_of(const Expr& a, bool transpose_a, const Expr& b, bool transpose_b) {
  return make(op::Matmul{transpose_a, transpose_b}, {a, b});
}

// Refuses batch axes that cannot broadcast. Broadcasting would too, but with a vaguer message.
void check_batch_dims(const Expr& a, const Expr& b) {
  for (int back = 3; back <= std::min(rank_of(a), rank_of(b)); ++back) {
    const Dim left = a.dims().end()[-back];
    const Dim right = b.dims().end()[-back];
    if (left == 1 || right == 1 || !never_equal(left, right)) continue;
    refuse(describe(a), " and ", describe(b), " are stacks of matrices, so their axes before the ",
           "last two must broadcast; transpose(x) reverses all axes unless given a permutation");
  }
}

// Both operands have at least two axes.
Expr batched_matmul(const Expr& a, const Expr& b, bool padded = false) {
  const op::Matmul matmul{.padded = padded};
  if (rank_of(a) > 2 &&
      rank_of(b) == 2) {  // One tall matmul is faster than many, and b is not copied.
    Dims dims = a.dims();
    const Dim tall = product(std::span(dims).first(dims.size() - 1));
    const Expr flat = make(matmul, {reshaped(a, {tall, dims.back()}), b});
    dims.back() = b.dims()[1];
    return reshaped(flat, std::move(dims));
  }
  check_batch_dims(a, b);
  const Dims stack = broadcast_dims(batch_dims(a), batch_dims(b));
  const auto stacked = [&](const Expr& x) {
    Dims dims = stack;
    dims.insert(dims.end(), x.dims().end() - 2, x.dims().end());
    return broadcast(x, std::move(dims));
  };
  return make(matmul, {stacked(a), stacked(b)});
}

}  // namespace

Expr padded_matmul(const Arg& a, const Arg& b) {
  const LocationScope location("matmul", a);
  require_same_dtype(a.value, b.value);
  return batched_matmul(a.value, b.value, true);
}

void op::Matmul::infer(Inference& node) const {
  const Expr& a = node.in(0);
  const Expr& b = node.in(1);
  const Dim columns = a.dims().end()[transpose_a ? -2 : -1];
  const Dim b_rows = b.dims().end()[transpose_b ? -1 : -2];
  if (!node.unify(columns, b_rows)) {
    refuse(describe(a), " has ", columns, " columns but ", describe(b), " has ", b_rows,
           " rows; transpose or reshape one operand");
  }
  if (rows_in(columns) > 0) node.contracts_rows();
  Dims dims = batch_dims(a);
  dims.push_back(a.dims().end()[transpose_a ? -1 : -2]);
  dims.push_back(b.dims().end()[transpose_b ? -2 : -1]);
  node.result(gives_f32 ? DType::f32 : a.dtype(), std::move(dims));
}

Exprs op::Matmul::gradient(const Backward& node) const {
  const Expr& a = node.in[0];
  const Expr& b = node.in[1];
  const Expr& dy = node.dy();
  Exprs gradients(2);
  // For y = a b, db = a^T dy and da = dy b^T. db is made first: b is usually the weights, whose
  // gradient can be all-reduced while the rest is computed.
  if (node.wanted[1]) {
    const Expr x = padded ? where(isfinite(a), a, 0) : a;
    gradients[1] =
        transpose_b ? matmul_of(dy, true, x, transpose_a) : matmul_of(x, !transpose_a, dy, false);
  }
  if (node.wanted[0]) {
    gradients[0] =
        transpose_a ? matmul_of(b, transpose_b, dy, true) : matmul_of(dy, false, b, !transpose_b);
  }
  return gradients;
}

Work op::Matmul::work(const Sizes& node) const {
  const Shape& result = node.out[0].shape;
  return work::Matmul{.dtype = node.in[0].dtype,
                      .batch = element_count(std::span(result).first(result.size() - 2)),
                      .m = result.end()[-2],
                      .k = node.in[0].shape.end()[transpose_a ? -2 : -1],
                      .n = result.back(),
                      .transpose_a = transpose_a,
                      .transpose_b = transpose_b,
                      .accumulate = accumulate,
                      .gives_f32 = gives_f32,
                      .has_bias = node.in.size() == 3};
}

}  // namespace tutti::detail

namespace tutti {

using namespace detail;

Expr matmul(Arg a, Arg b) {
  const LocationScope location("matmul", a);
  require_same_dtype(a.value, b.value);
  for (const Expr& operand : {a.value, b.value}) {
    if (rank_of(operand) == 0) refuse(describe(operand), " is a scalar; multiply it with *");
  }
  const bool a_is_vector = rank_of(a.value) == 1;
  const bool b_is_vector = rank_of(b.value) == 1;
  Expr result = batched_matmul(widened_for_sums(a_is_vector ? expand_dims(a, 0) : a.value),
                               widened_for_sums(b_is_vector ? expand_dims(b, 1) : b.value));
  if (a_is_vector) result = squeeze(result, -2);
  return b_is_vector ? squeeze(result, -1) : result;
}

}  // namespace tutti
