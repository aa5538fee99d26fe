// The elementwise programs that reduce along lines, and those that read and write 16-bit floats.
#include <cmath>

#include "core/storage.hpp"
#include "test/support/work_programs.hpp"

namespace tutti::test {
namespace {

using namespace detail;
using std::int64_t;

void add_norms(WorkTable& t, const Shape& shape, DType dtype) {
  const int64_t count = element_count(shape);
  Shape along(shape.size());
  along.back() = 1;
  Builder b(shape);
  const int x = b.cast(b.dense(t.reals(DType::f32, count, -2, 3).astype(dtype)), DType::f32);
  const auto mean = [&](int v) {
    return b.apply(Fn::div, b.reduce(ReduceOp::sum, v),
                   b.constant(DType::f32, static_cast<double>(shape.back())));
  };
  const int centre = mean(x);
  const int centred = b.apply(Fn::sub, x, centre);
  const int spread = b.apply(Fn::sqrt, b.apply(Fn::add, mean(b.apply(Fn::mul, centred, centred)),
                                               b.constant(DType::f32, 1)));
  const int y = b.apply(Fn::mul, b.apply(Fn::div, centred, spread),
                        b.load(t.ordinary(DType::f32, shape.back()), along));
  b.finish_with_rows(t, cat("layer norm ", dtype), {b.cast(y, dtype), centre, spread}, 2, {8, 16});

  const int top = b.reduce(ReduceOp::max, x);
  const int powers = b.apply(Fn::exp, b.apply(Fn::sub, x, top));
  const int total = b.reduce(ReduceOp::sum, powers);
  b.finish_with_rows(t, cat("softmax ", dtype), {b.apply(Fn::div, powers, total)}, 0, {32, 0});
  b.finish_with_rows(t, cat("log of the sum ", dtype),
                     {b.apply(Fn::add, b.apply(Fn::log, total), top)}, 1, {32, 0});
}

// Small whole numbers keep every step exact. Any value may be an output, and more than once.
void add_random_rows(WorkTable& t, const Shape& shape) {
  Builder b(shape);
  std::vector<int> values{random_load(t, b, shape, DType::f32), b.constant(DType::f32, 2),
                          b.cast(random_load(t, b, shape, DType::i64), DType::f32)};
  std::vector<int> per_row{values[1]};
  const auto any = [&](const std::vector<int>& among) {
    return among[t.pick(0, std::ssize(among) - 1)];
  };
  for (int step = 0; step < 12; ++step) {
    const int64_t kind = step == 0 ? 0 : t.pick(0, 5);
    if (kind < 2) {
      const ReduceOp op = step == 0 ? ReduceOp::sum : kind == 0 ? ReduceOp::max : ReduceOp::min;
      per_row.push_back(b.reduce(op, any(values)));
    } else if (kind == 2) {
      const int first = any(per_row);
      per_row.push_back(b.apply(Fn::sub, first, any(per_row)));
    } else {
      const int first = any(values);
      b.apply(kind == 3 ? Fn::maximum : Fn::sub, first, any(values));
    }
    values.push_back(b.size() - 1);
  }
  b.finish_with_rows(t, cat("random rows ", t.cases.size()),
                     {values.back(), any(values), any(values), per_row.back(), any(per_row)}, 2);
}

void add_sums(WorkTable& t, const Shape& shape, int first, int end, bool strided) {
  Builder b(shape);
  const auto load = [&](DType dtype) {
    return strided ? random_load(t, b, shape, dtype)
                   : b.dense(t.integers(dtype, element_count(shape), -3, 3));
  };
  const int x = load(DType::f32);
  const int product = b.apply(Fn::mul, x, b.cast(load(DType::bf16), DType::f32));
  b.finish_with_sum(t, strided ? "strided sums" : "sums",
                    {b.cast(product, DType::bf16), x, product, x}, end, {}, 3, first);
  WorkCase wide = t.cases.back();
  wide.name += ", in f64";
  std::get<work::Elementwise>(wide.work).f64_sums = true;
  for (auto& output : std::span(wide.outputs).last(3)) output.dtype = DType::f64;
  if (!strided) t.cases.push_back(std::move(wide));
}

void add_halves(WorkTable& t, DType dtype) {
  // These round to even, overflow, or are subnormal, in one of the two formats.
  const Array edges = array<float>(
      {-1}, {0.F, -0.F, NAN, INFINITY, -INFINITY, 0x1.01p0F, 0x1.03p0F, 0x1.002p0F, 0x1.006p0F,
             65519.F, 65520.F, 3.4e38F, -0x1p-25F, 0x1.8p-24F, 1e-40F, 0.1F});
  for (const Array& given :
       {edges, t.reals(DType::f32, 2111, -9, 9), t.reals(DType::f32, 2048, -9, 9)}) {
    Builder b({given.size()});
    const int narrow = b.cast(b.dense(given), dtype);
    const int read = b.dense(given.astype(dtype));
    b.finish(t, cat("casts of ", dtype),
             {narrow, b.cast(narrow, DType::f32), read, b.cast(read, DType::f32),
              b.constant(dtype, 0.5)});
  }
  for (const Shape& shape : {Shape{67, 37}, Shape{3, 40, 64}}) {
    Builder b(shape);
    const int view = random_load(t, b, shape, dtype);
    b.finish(t, cat("view ", dtype), {view});
    const int sum =
        b.apply(Fn::add, b.cast(view, DType::f32), random_load(t, b, shape, DType::f32));
    b.finish(t, cat("sum of views ", dtype), {b.cast(sum, dtype)});
  }
  for (const std::vector<int64_t>& lengths :
       {std::vector<int64_t>{3, 0, 5}, {8, 16, 8, 0, 24, 8}}) {
    WorkCase c{
        cat("concat ", dtype, " ", lengths), work::Concat{dtype, 7, lengths}, {}, {{dtype, 0}}};
    for (const int64_t length : lengths) {
      c.inputs.push_back(t.integers(dtype, 7 * length, -99, 99));
      c.outputs[0].count += 7 * length;
    }
    t.cases.push_back(std::move(c));
  }
  t.cases.push_back({cat("take ", dtype),
                     work::Take{{dtype, DType::i64, {2, 5, 3}, 4, false, "take got"}},
                     {t.integers(dtype, 30, -99, 99), t.integers(DType::i64, 4, 0, 4)},
                     {{dtype, 24}}});
}

}  // namespace

void add_line_cases(WorkTable& table) {
  for (const Shape& shape :
       {Shape{0, 8}, Shape{1}, Shape{37, 33}, Shape{2, 7, 768}, Shape{3, 20'003}}) {
    for (const DType dtype : {DType::f32, DType::bf16}) add_norms(table, shape, dtype);
  }
  for (const Shape& shape :
       {Shape{5, 1}, Shape{70}, Shape{300, 36}, Shape{3, 5, 130}, Shape{2, 3, 9, 1024}}) {
    for (int turn = 0; turn < 2; ++turn) add_random_rows(table, shape);
  }
  for (const bool strided : {false, true}) {
    for (const auto& [first, end] : {std::pair{0, 1}, {0, 2}, {0, 3}, {1, 2}, {1, 3}})
      add_sums(table, {3, 50, 24}, first, end, strided);
    add_sums(table, {2, 0, 5}, 1, 2, strided);
    add_sums(table, {2, 2100, 40}, 1, 2, strided);
    add_sums(table, {9, 1001}, 0, 1, strided);
    add_sums(table, {40'000}, 0, 1, strided);
  }
  for (const DType dtype : {DType::bf16, DType::f16}) add_halves(table, dtype);
}

}  // namespace tutti::test
