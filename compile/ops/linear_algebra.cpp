// Linear algebra on stacks of square matrices: solve, inverse, logdet, cholesky and eigh. Each
// gradient is made of matmuls and of these same ops, so it can be differentiated again.
#include <algorithm>

#include "compile/ops/build.hpp"

namespace tutti::detail {
namespace {

using Routine = work::LinearAlgebra::Routine;

Dims stack_dims(const Expr& x) { return {x.dims().begin(), x.dims().end() - 2}; }

Dims with_matrix(Dims stack, Dim height, Dim width) {
  stack.insert(stack.end(), {height, width});
  return stack;
}

// Transposes each matrix of a stack.
Expr matrix_transpose(const Expr& x) {
  std::vector<int> order(rank_of(x));
  for (int axis = 0; axis < rank_of(x); ++axis) order[axis] = axis;
  std::swap(order.end()[-2], order.end()[-1]);
  return permuted(x, order);
}

Expr matmul_tn(const Expr& a, const Expr& b) { return make(op::Matmul{true, false}, {a, b}); }
Expr matmul_nt(const Expr& a, const Expr& b) { return make(op::Matmul{false, true}, {a, b}); }
Expr solve_stacks(const Expr& a, const Expr& b) {
  return make(op::LinearAlgebra{Routine::solve}, {a, b});
}

// For each element of a square matrix: how far below the diagonal it lies.
Expr below_diagonal(const Expr& matrices) {
  const Expr position = arange(matrices.dims().back());
  return expand_dims(position, 1) - position;
}

// A = L L^T gives L^-1 dA L^-T = X + X^T, where X = L^-1 dL is lower triangular. So X is the lower
// triangle of the left side, with its diagonal halved. Transposing that map gives L^-T S L^-1,
// where S is half of the symmetric matrix that has the lower triangle of L^T dy.
Expr cholesky_gradient(const Expr& factor, const Expr& dy) {
  const Expr is_lower = below_diagonal(factor) >= 0;
  const Expr inner = matmul_tn(factor, where(is_lower, dy, 0));
  const Expr symmetric = 0.5 * where(is_lower, inner, matrix_transpose(inner));
  const Expr upper = matrix_transpose(factor);
  return solve_stacks(upper, matrix_transpose(solve_stacks(upper, symmetric)));
}

// A = V diag(w) V^T gives, with M = V^T dA V, dw_i = M_ii and (V^T dV)_ij = M_ij / (w_j - w_i) off
// the diagonal. Transposing that map, for a symmetric dA, gives V (diag(dw) + K) V^T, where K_ij is
// the skew-symmetric part of V^T dV, divided by w_j - w_i.
Expr eigh_gradient(const Backward& node) {
  const Expr& values = node.out[0];
  const Expr& vectors = node.out[1];
  const Expr& d_vectors = node.out_gradients[1];
  Expr left = vectors * expand_dims(node.dy(), -2);
  const auto* uniform_gradient = node_of(d_vectors).as<op::Fill>();
  if (uniform_gradient == nullptr || uniform_gradient->value.real != 0) {
    const Expr inner = matmul_tn(vectors, d_vectors);
    const Expr gap = expand_dims(values, -2) - expand_dims(values, -1);
    // K is zero on the diagonal, and between two vectors that get no gradient, even if their
    // eigenvalues are equal. Any other tie divides by zero, as it has no derivative by this route.
    const Expr used = sum(abs(stop_gradient(d_vectors)), -2);
    const Expr both_unused = equal(expand_dims(used, -2) + expand_dims(used, -1), 0);
    const Expr is_zero =
        logical_or(equal(below_diagonal(vectors), 0), logical_and(both_unused, equal(gap, 0)));
    left = left + matmul(vectors, 0.5 * (inner - matrix_transpose(inner)) / where(is_zero, 1, gap));
  }
  return matmul_nt(left, vectors);
}

void require_square(const Expr& a) {
  require_float(a);
  if (rank_of(a) < 2 || never_equal(a.dims().end()[-2], a.dims().back()))
    refuse("it needs a square matrix, or a stack of them as [..., n, n], not ", describe(a));
}

Exprs decompose(const char* call, Routine routine, const Arg& a) {
  const LocationScope location(call, a);
  require_square(a.value);
  return make_all(op::LinearAlgebra{routine}, {a.value});
}

// Broadcasts the stacks of `a` and `b`. An axis along which `a` would repeat joins the columns of
// `b` instead, so that each matrix is factorised once: [n, n] and [rows, n, k] become one system
// with rows * k columns.
Expr solve_broadcasting(const Expr& a, const Expr& b) {
  const Dims stack = broadcast_dims(stack_dims(a), stack_dims(b));
  const int depth = static_cast<int>(stack.size());
  Dims a_stack = stack_dims(a);
  a_stack.insert(a_stack.begin(), stack.size() - a_stack.size(), 1);

  Dims given, kept;  // The other axes, as `a` has them and after broadcasting.
  std::vector<int> order, repeated;
  Dim columns = b.dims().back();
  for (int axis = 0; axis < depth; ++axis) {
    if (a_stack[axis] == 1) {
      repeated.push_back(axis);
      columns = columns * stack[axis];
    } else {
      order.push_back(axis);
      given.push_back(a_stack[axis]);
      kept.push_back(stack[axis]);
    }
  }
  const Dim height = a.dims().end()[-2], width = a.dims().back(), n = b.dims().end()[-2];
  const Expr matrices =
      broadcast(reshaped(a, with_matrix(given, height, width)), with_matrix(kept, height, width));
  const Expr sides = broadcast(b, with_matrix(stack, n, b.dims().back()));
  if (repeated.empty()) return solve_stacks(matrices, sides);

  order.push_back(depth);
  order.insert(order.end(), repeated.begin(), repeated.end());
  order.push_back(depth + 1);
  std::vector<int> back(order.size());
  for (int axis = 0; axis < std::ssize(order); ++axis) back[order[axis]] = axis;
  const Expr moved = permuted(sides, order);
  const Expr solved = solve_stacks(matrices, reshaped(moved, with_matrix(kept, n, columns)));
  return permuted(reshaped(solved, moved.dims()), back);
}

}  // namespace

void op::LinearAlgebra::infer(Inference& node) const {
  const Expr& a = node.in(0);
  const auto n = node.unify(a.dims().end()[-2], a.dims().back());
  if (!n) refuse(describe(a), " is not square");
  node.works_along(*n);
  Dims dims = stack_dims(a);
  switch (routine) {
    case Routine::solve:
      if (!node.unify(*n, node.in(1).dims().end()[-2]))
        refuse(describe(a), " and ", describe(node.in(1)), " must have equally many rows");
      return node.result(a.dtype(), node.in(1).dims());
    case Routine::logdet: return node.result(a.dtype(), dims);
    case Routine::inverse:
    case Routine::cholesky: return node.result(a.dtype(), with_matrix(dims, *n, *n));
    case Routine::eigh:
      dims.push_back(*n);
      node.result(a.dtype(), dims);
      dims.push_back(*n);
      return node.result(a.dtype(), dims);
  }
}

Exprs op::LinearAlgebra::gradient(const Backward& node) const {
  const Expr& a = node.x();
  const Expr& y = node.y();
  const Expr& dy = node.dy();
  switch (routine) {
    case Routine::solve: {  // A y = b changes by A^-1 (db - dA y).
      const Expr db = solve_stacks(matrix_transpose(a), dy);
      return {node.wanted[0] ? -matmul_nt(db, y) : Expr(), db};
    }
    case Routine::inverse: return {-matmul_nt(matmul_tn(y, dy), y)};  // It changes by -y dA y.
    case Routine::logdet:  // It changes by the trace of A^-1 dA.
      return {expand_dims(expand_dims(dy, -1), -1) * matrix_transpose(inverse(a))};
    case Routine::cholesky: return {cholesky_gradient(y, dy)};
    case Routine::eigh: return {eigh_gradient(node)};
  }
  broken_invariant();
}

Work op::LinearAlgebra::work(const Sizes& node) const {
  const Shape& shape = node.in[0].shape;
  return work::LinearAlgebra{.routine = routine,
                             .dtype = node.in[0].dtype,
                             .batch = element_count(std::span(shape).first(shape.size() - 2)),
                             .n = shape.back(),
                             .columns = routine == Routine::solve ? node.in[1].shape.back() : 0};
}

}  // namespace tutti::detail

namespace tutti {

using namespace detail;

Expr solve(Arg a, Arg b) {
  const LocationScope location("solve", a);
  require_square(a.value);
  require_same_dtype(a.value, b.value);
  const bool is_vector = rank_of(b.value) == 1;
  if (rank_of(b.value) == 0 ||
      never_equal(a.value.dims().back(), b.value.dims().end()[is_vector ? -1 : -2])) {
    refuse("for ", describe(a.value),
           " the right-hand side must be [n] or [..., n, k] with n = ", a.value.dims().back(),
           ", not ", describe(b.value), "; for a stack of vectors use expand_dims(b, -1)");
  }
  if (!is_vector) return solve_broadcasting(a.value, b.value);
  return squeeze(solve_broadcasting(a.value, expand_dims(b, 1)), -1);
}

Expr inverse(Arg a) { return decompose("inverse", Routine::inverse, a)[0]; }
Expr logdet(Arg a) { return decompose("logdet", Routine::logdet, a)[0]; }
Expr cholesky(Arg a) { return decompose("cholesky", Routine::cholesky, a)[0]; }

Eigh eigh(Arg a) {
  const Exprs results = decompose("eigh", Routine::eigh, a);
  return {results[0], results[1]};
}

}  // namespace tutti
