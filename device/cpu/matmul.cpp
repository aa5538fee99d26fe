// Prepares a Matmul: chooses its kernel by dtype and vector width, loops over the batch, and splits
// very long f32 sums. The tuned kernel is in simd/matmul.hpp.
#include <algorithm>
#include <cstring>

#include "core/interruption.hpp"
#include "device/cpu/eigen_matmul.hpp"
#include "device/cpu/launch.hpp"

namespace tutti::detail::cpu {
namespace {

using std::int64_t;

template <class T>
void integer_matmul(const MatmulArgs& p, std::byte* /*scratch*/) {
  const auto* a = static_cast<const T*>(p.a.data);
  auto* out = static_cast<T*>(p.out);
  for (int64_t i = 0; i < p.m; ++i, out += p.out_stride) {
    interruption_point();
    if (!p.accumulate) std::fill_n(out, p.n, T{0});
    for (int64_t q = 0; q < p.k; ++q) {
      const T left = a[i * p.a.row_stride + q * p.a.column_stride];
      const T* b = static_cast<const T*>(p.b.data) + q * p.b.row_stride;
      for (int64_t j = 0; j < p.n; ++j) {
        out[j] = reduce_pair<ReduceOp::sum>(
            out[j], reduce_pair<ReduceOp::prod>(left, b[j * p.b.column_stride]));
      }
    }
  }
}

StridedMatrix operand(const void* data, int64_t rows, int64_t columns, bool transposed,
                      int64_t row_stride) {
  if (row_stride == 0) row_stride = transposed ? rows : columns;
  return transposed ? StridedMatrix{data, 1, row_stride} : StridedMatrix{data, row_stride, 1};
}

// The rounding error of an f32 sum grows with its length. A matmul whose k exceeds `longest_sum` is
// therefore split along k into chunks, whose results are added in f64.
constexpr int64_t longest_sum = 8192;
constexpr int64_t chunk = longest_sum / 2;

// The rows of the result that are done together, which bounds their f64 totals to about 8 MiB.
int64_t band_rows(int64_t m, int64_t n) { return std::clamp<int64_t>((1 << 20) / n, 1, m); }

void matmul_in_chunks(const MatmulArgs& p, MatmulKernel kernel, const Context& context) {
  const auto from = [](StridedMatrix matrix, int64_t row, int64_t column) {
    matrix.data = static_cast<const float*>(matrix.data) + row * matrix.row_stride +
                  column * matrix.column_stride;
    return matrix;
  };
  auto* totals = reinterpret_cast<double*>(context.scratch.data() + matmul_scratch_bytes);
  for (int64_t row = 0; row < p.m; row += band_rows(p.m, p.n)) {
    const int64_t rows = std::min(band_rows(p.m, p.n), p.m - row);
    float* out = static_cast<float*>(p.out) + row * p.out_stride;
    const auto flush = [&] {
      if (p.out_stride == p.n) return context.kernels.flush_sums(totals, out, rows * p.n);
      for (int64_t i = 0; i < rows; ++i)
        context.kernels.flush_sums(totals + i * p.n, out + i * p.out_stride, p.n);
    };
    std::fill_n(totals, rows * p.n, 0);
    if (p.accumulate) flush();
    for (int64_t first = 0; first < p.k; first += chunk) {
      kernel({rows, std::min(chunk, p.k - first), p.n, from(p.a, row, first), from(p.b, first, 0),
              out, false, p.out_stride},
             context.scratch.data());
      flush();
    }
    for (int64_t i = 0; i < rows; ++i) std::copy_n(totals + i * p.n, p.n, out + i * p.out_stride);
  }
}

// The most rows, terms and columns of a bf16 matmul that are widened at a time.
constexpr int64_t widened_side = 1024;

// Multiplies bf16 with the kernel for f32, a block at a time.
void widened_matmul(const MatmulArgs& p, DType result, MatmulKernel kernel,
                    const Context& context) {
  const MapKernel widen = context.kernels.map(Fn::cast, DType::bf16, DType::f32);
  const auto widened_block = [&](const StridedMatrix& matrix, Share rows, Share columns,
                                 float* to) {
    const bool transposed = matrix.column_stride != 1;
    if (transposed) std::swap(rows, columns);
    const int64_t stride = transposed ? matrix.column_stride : matrix.row_stride;
    const auto* from =
        static_cast<const std::uint16_t*>(matrix.data) + rows.first * stride + columns.first;
    for (int64_t r = 0; r < rows.count; ++r)
      widen(to + r * columns.count, from + r * stride, nullptr, nullptr, columns.count);
    return transposed ? StridedMatrix{to, 1, columns.count} : StridedMatrix{to, columns.count, 1};
  };
  const auto part = [](int64_t first, int64_t total) {
    return Share{first, std::min(widened_side, total - first)};
  };
  auto* a = context.staging.data<float>();
  float* b = a + widened_side * widened_side;
  float* sums = b + widened_side * widened_side;
  const MapKernel narrow = context.kernels.map(Fn::cast, DType::f32, result);
  for (int64_t i = 0; i < p.m; i += widened_side) {
    for (int64_t j = 0; j < p.n; j += widened_side) {
      const Share rows = part(i, p.m);
      const Share columns = part(j, p.n);
      const auto out = [&](int64_t r) {
        return static_cast<std::byte*>(p.out) + ((i + r) * p.out_stride + j) * size_of(result);
      };
      for (int64_t r = 0; r < rows.count && p.accumulate; ++r)
        std::memcpy(sums + r * columns.count, out(r), columns.count * sizeof(float));
      for (int64_t q = 0; q < p.k; q += widened_side) {
        const Share terms = part(q, p.k);
        kernel({rows.count, terms.count, columns.count, widened_block(p.a, rows, terms, a),
                widened_block(p.b, terms, columns, b), sums, p.accumulate || q > 0},
               context.scratch.data());
      }
      for (int64_t r = 0; r < rows.count; ++r)
        narrow(out(r), sums + r * columns.count, nullptr, nullptr, columns.count);
    }
  }
}

// A launch that calls `multiply` for each matrix of the batch.
template <class Multiply>
std::unique_ptr<Launch> for_each_matrix(const work::Matmul& w, Multiply multiply) {
  return launch_of([w, multiply](Buffers io) {
    const auto matrix = [&](int buffer, int64_t index, int64_t elements) {
      return static_cast<std::byte*>(io[buffer]) +
             index * elements * size_of(buffer == 2 ? w.result_dtype() : w.dtype);
    };
    for (int64_t i = 0; i < w.batch; ++i) {
      multiply(
          MatmulArgs{w.m, w.k, w.n,
                     operand(matrix(0, i, w.m * w.k), w.m, w.k, w.transpose_a, w.row_strides[0]),
                     operand(matrix(1, i, w.k * w.n), w.k, w.n, w.transpose_b, w.row_strides[1]),
                     matrix(2, i, w.m * w.n), w.accumulate, std::max(w.row_strides[2], w.n)});
    }
  });
}

std::unique_ptr<Launch> prepare_bf16(const work::Matmul& work, Context& context) {
#ifdef HAS_ONEDNN
  if (auto launch = prepare_with_onednn(work, context)) return launch;
#endif
  context.staging.reserve(3 * widened_side * widened_side * sizeof(float));
  return for_each_matrix(
      work, [result = work.result_dtype(), kernel = choose_matmul(DType::f32, context),
             &context](const MatmulArgs& args) { widened_matmul(args, result, kernel, context); });
}

}  // namespace

MatmulKernel choose_matmul(DType dtype, Context& context) {
  if (dtype == DType::i32) return integer_matmul<std::int32_t>;
  if (dtype == DType::i64) return integer_matmul<int64_t>;
  // Our kernel is tuned for vectors of 32 bytes or more. Below that, Eigen's SSE2 or NEON is used.
  if (context.kernels.vector_bytes < 32) return find_eigen_matmul(dtype);
  context.scratch.reserve(matmul_scratch_bytes);
  return context.kernels.matmul(dtype);
}

std::unique_ptr<Launch> prepare(const work::Matmul& work, Context& context) {
  const auto size = static_cast<int64_t>(size_of(work.result_dtype()));
  const int64_t out_bytes = work.batch * work.m * work.n * size;
  if (out_bytes == 0 || (work.k == 0 && work.accumulate)) return empty_launch();
  if (work.k == 0) {
    return launch_of([w = work, size](Buffers io) {
      const int64_t stride = std::max(w.row_strides[2], w.n) * size;
      for (int64_t row = 0; row < w.batch * w.m; ++row)
        std::memset(static_cast<std::byte*>(io[2]) + row * stride, 0, w.n * size);
    });
  }
  if (work.dtype == DType::bf16) return prepare_bf16(work, context);
  MatmulKernel kernel = choose_matmul(work.dtype, context);
#ifdef HAS_ONEDNN
  if (const MatmulKernel sgemm = find_onednn_sgemm(work)) kernel = sgemm;
#endif
  if (work.dtype != DType::f32 || work.k <= longest_sum) {
    return for_each_matrix(
        work, [kernel, &context](const MatmulArgs& args) { kernel(args, context.scratch.data()); });
  }
  context.scratch.reserve(matmul_scratch_bytes +
                          band_rows(work.m, work.n) * work.n * sizeof(double));
  return for_each_matrix(work, [kernel, &context](const MatmulArgs& args) {
    matmul_in_chunks(args, kernel, context);
  });
}

}  // namespace tutti::detail::cpu
