// Matrix products: which routine takes which shape.
#include <algorithm>
#include <cstring>

#include "device/cpu/launch.hpp"
#include "device/cpu/libraries.hpp"

namespace tutti::detail::cpu {
namespace {

using std::int64_t;

template <class T>
void integer_multiply(const Product& p, std::byte* /*scratch*/) {
  const auto* a = static_cast<const T*>(p.a.data);
  auto* out = static_cast<T*>(p.out);
  if (!p.adds) std::fill_n(out, p.m * p.n, T{0});
  for (int64_t i = 0; i < p.m; ++i, out += p.n) {
    for (int64_t q = 0; q < p.k; ++q) {
      const T left = a[i * p.a.row_stride + q * p.a.column_stride];
      const T* b = static_cast<const T*>(p.b.data) + q * p.b.row_stride;
      for (int64_t j = 0; j < p.n; ++j) {
        out[j] = fold<Fold::sum>(out[j], fold<Fold::prod>(left, b[j * p.b.column_stride]));
      }
    }
  }
}

Multiply choose_routine(const work::Matmul& w, Context& context) {
  if (w.dtype == DType::i32) return integer_multiply<std::int32_t>;
  if (w.dtype == DType::i64) return integer_multiply<int64_t>;
  // Our kernels need real vectors. Without AVX2 they have none, and Eigen still has SSE2.
  if (context.kernels.vector_bytes < 32) return library_multiply(w.dtype);
  context.scratch.reserve(multiply_scratch_bytes);
  return context.kernels.multiply(w.dtype);
}

Strided operand(const void* data, int64_t rows, int64_t columns, bool transposed) {
  return transposed ? Strided{data, 1, rows} : Strided{data, columns, 1};
}

}  // namespace

std::unique_ptr<Launch> prepare(const work::Matmul& work, Context& context) {
  const auto size = static_cast<int64_t>(size_of(work.dtype));
  const int64_t out_bytes = work.batch * work.m * work.n * size;
  if (out_bytes == 0 || (work.k == 0 && work.adds)) return nothing_to_do();
  if (work.k == 0) return launch_of([=](Buffers io) { std::memset(io[2], 0, out_bytes); });
  return launch_of([w = work, size, routine = choose_routine(work, context), &context](Buffers io) {
    const auto matrix = [&](int buffer, int64_t index, int64_t elements) {
      return static_cast<std::byte*>(io[buffer]) + index * elements * size;
    };
    for (int64_t i = 0; i < w.batch; ++i) {
      routine({w.m, w.k, w.n, operand(matrix(0, i, w.m * w.k), w.m, w.k, w.transpose_a),
               operand(matrix(1, i, w.k * w.n), w.k, w.n, w.transpose_b), matrix(2, i, w.m * w.n),
               w.adds},
              context.scratch.data());
    }
  });
}

}  // namespace tutti::detail::cpu
