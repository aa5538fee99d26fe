// The elementwise cases: every function on every dtype, every way to load, and whole programs.
#include <algorithm>
#include <cmath>
#include <limits>

#include "core/message.hpp"
#include "core/storage.hpp"
#include "test/support/work_programs.hpp"

namespace tutti::test {
namespace {

using namespace detail;
using std::int64_t;

// The values at which functions and casts go wrong.
Array special_values(DType dtype) {
  if (!is_float(dtype)) {
    using Limits = std::numeric_limits<int64_t>;
    return array<int64_t>({-1}, {0,
                                 1,
                                 -1,
                                 2,
                                 -2,
                                 3,
                                 -3,
                                 7,
                                 -7,
                                 31,
                                 64,
                                 127,
                                 128,
                                 255,
                                 256,
                                 16777217,
                                 2147483647,
                                 -2147483648,
                                 4294967296,
                                 0x2000002000000001,
                                 Limits::max(),
                                 Limits::min()})
        .astype(dtype);
  }
  std::vector<double> values{NAN};
  for (const double size :
       {0.0,    5e-324,     1.4e-45, 1e-40,    1.2e-38, 1e-20,   1e-4,  0.3,   0.5,
        0.625,  0.99999994, 1.0,     1.5,      2.0,     3.0,     9.1,   17.0,  87.4,
        88.7,   88.8,       103.5,   104.5,    255.5,   256.0,   709.7, 745.0, 1e5,
        0x1p23, 0x1p31,     0x1p63,  3.402e38, 1e308,   HUGE_VAL}) {
    values.insert(values.end(), {size, -size});
  }
  return array<double>({-1}, values).astype(dtype);
}

Tolerance tolerance_of(Fn fn) {
  constexpr std::array inexact{Fn::exp,  Fn::log,   Fn::log1p,   Fn::sin,   Fn::cos,
                               Fn::tanh, Fn::erf,   Fn::sigmoid, Fn::pow,   Fn::cbrt,
                               Fn::log2, Fn::log10, Fn::erfc,    Fn::atan2, Fn::hypot};
  if (fn == Fn::lgamma) return {8, 8};  // Near its zeros, CUDA bounds only the absolute error.
  return {std::ranges::count(inexact, fn) != 0 ? 4.0 : 0.0, 0};
}

void add_function(WorkTable& t, Fn fn, DType dtype) {
  const std::string name = cat(info(fn).name, " ", dtype);
  const auto finish = [&](Builder& b, int x, int y, int64_t count, const char* note) {
    if (fn == Fn::cast) {
      std::vector<int> casts(all_dtypes.size());
      std::ranges::transform(all_dtypes, casts.begin(), [&](DType to) { return b.cast(x, to); });
      b.finish(t, name + note, casts);
    } else if (fn == Fn::where) {
      b.finish(t, name + note, {b.apply(fn, b.dense(t.ordinary(DType::boolean, count)), x, y)});
    } else {
      b.finish(t, name + note, {b.apply(fn, x, info(fn).arity == 2 ? y : 0)}, tolerance_of(fn));
    }
  };
  const Array special = special_values(dtype);
  Builder pairs({special.size(), special.size()});
  const int across = pairs.load(special, {0, 1});
  finish(pairs, across, pairs.load(special, {1, 0}), special.size() * special.size(), ", special");

  constexpr int64_t count = 2111;
  const auto draw = [&] {
    return is_float(dtype) ? t.reals(dtype, count, -3, 12) : t.integers(dtype, count, -9, 40);
  };
  Builder plain({count});
  const int x = plain.dense(draw());
  finish(plain, x, plain.dense(draw()), count, "");
  if (fn != Fn::pow || !is_float(dtype)) return;
  Builder positive({count});  // From results that vanish to those that overflow.
  const int base = positive.dense(t.reals(dtype, count, 0.01, 3));
  finish(positive, base, positive.dense(t.reals(dtype, count, -100, 100)), count, ", positive");
}

// Whole numbers stay small here, so that every step is exact, fused or not.
void add_random_program(WorkTable& t, const Shape& shape, int steps) {
  constexpr std::array functions{Fn::cast,    Fn::cast, Fn::neg,   Fn::relu,  Fn::add,  Fn::sub,
                                 Fn::maximum, Fn::less, Fn::equal, Fn::where, Fn::where};
  const auto any_dtype = [&] { return all_dtypes[std::min<int64_t>(t.pick(0, 8) % 7, 5)]; };
  Builder b(shape);
  const auto any_of = [&](DType dtype) {
    for (int tries = 0; tries < 8; ++tries) {
      const auto v = static_cast<int>(t.pick(0, b.size() - 1));
      if (b.dtype(v) == dtype) return v;
    }
    return t.pick(0, 1) == 0 ? b.constant(dtype, 1) : b.cast(b.size() - 1, dtype);
  };
  for (int64_t i = t.pick(1, 4); i > 0; --i) random_load(t, b, shape, any_dtype());
  while (b.size() < steps) {
    const Fn fn = functions[t.pick(0, functions.size() - 1)];
    const auto x = static_cast<int>(t.pick(std::max(b.size() - 4, 0), b.size() - 1));
    if (!allows(info(fn).accepts, b.dtype(x))) continue;
    const int y = info(fn).arity > 1 ? any_of(b.dtype(x)) : 0;
    if (fn == Fn::cast) {
      b.cast(x, any_dtype());
    } else if (fn == Fn::where) {
      b.apply(fn, any_of(DType::boolean), x, y);
    } else {
      b.apply(fn, x, y);
    }
  }
  std::vector<int> outputs{b.size() - 1};
  for (int64_t i = t.pick(0, 3); i > 0; --i)
    outputs.push_back(static_cast<int>(t.pick(0, b.size() - 1)));
  b.finish(t, cat("random program ", t.cases.size()), outputs);
}

// Loads an operand that is dense, the same in each row, or a scalar. If `ragged`, it may also have
// gaps between its rows, or be the same along each row.
int load_along_rows(WorkTable& t, Builder& b, const Shape& shape, DType dtype, bool ragged) {
  const int64_t width = shape[1];
  const Shape choices[] = {{width, 1}, {width, 1}, {0, 1}, {0, 0}, {width + 5, 1}, {1, 0}};
  const Shape& strides = choices[t.pick(0, ragged ? 5 : 3)];
  const int64_t last = (shape[0] - 1) * strides[0] + (width - 1) * strides[1];
  return b.load(t.integers(dtype, std::max<int64_t>(last, 0) + 2, -3, 3), strides, 1);
}

// A program in f32 and bool, as in training. With a sum, its values stay small and whole.
void add_row_program(WorkTable& t, const Shape& shape, int steps, bool summed) {
  constexpr std::array functions{Fn::neg,   Fn::relu,  Fn::abs,        Fn::add,     Fn::sub,
                                 Fn::sub,   Fn::less,  Fn::less_equal, Fn::equal,   Fn::not_equal,
                                 Fn::where, Fn::where, Fn::cast,       Fn::maximum, Fn::mul,
                                 Fn::div,   Fn::sqrt};
  Builder b(shape);
  const bool ragged = t.pick(0, 2) == 0;
  const auto load = [&](DType dtype) { return load_along_rows(t, b, shape, dtype, ragged); };
  std::vector reals{load(DType::f32), b.constant(DType::f32, 2),
                    b.cast(load(DType::u8), DType::f32), load(DType::f32)};
  std::vector tests{load(DType::boolean), b.constant(DType::boolean, 1)};
  const auto any = [&](const std::vector<int>& values) {
    return t.pick(0, 2) == 0 ? values.back() : values[t.pick(0, std::ssize(values) - 1)];
  };
  for (int step = 0; step < steps; ++step) {
    const Fn fn = functions[t.pick(0, std::ssize(functions) - (summed ? 4 : 1))];
    const int test = any(tests), x = any(reals), y = any(reals);
    const int value = fn == Fn::cast    ? b.cast(test, DType::f32)
                      : fn == Fn::where ? b.apply(fn, test, x, y)
                                        : b.apply(fn, x, y);
    (info(fn).gives_bool ? tests : reals).push_back(value);
  }
  std::vector<int> outputs;
  for (int64_t i = t.pick(0, 3); i > 0; --i) outputs.push_back(any(i == 2 ? tests : reals));
  outputs.push_back(reals.back());
  const std::string name = cat("row program ", t.cases.size());
  if (summed) return b.finish_with_sum(t, name, outputs, static_cast<int>(t.pick(1, 2)));
  b.finish(t, name, outputs);
}

void add_row_programs(WorkTable& t) {
  for (const Shape& shape : {Shape{0, 3}, Shape{3, 0}, Shape{5, 7}, Shape{1, 131}, Shape{331, 10},
                             Shape{9, 150}, Shape{5, 256}, Shape{2, 1031}}) {
    for (const bool summed : {false, false, true}) {
      add_row_program(t, shape, static_cast<int>(t.pick(1, 40)), summed);
    }
  }
  // Long sums stay accurate, whether the operand lies along the rows or across them.
  const Shape tall{30'011, 3};
  for (const Shape& strides : {Shape{3, 1}, Shape{1, tall[0]}}) {
    Builder b(tall);
    const int x = b.load(t.reals(DType::f32, element_count(tall), 0.1, 0.1001), strides);
    b.finish_with_sum(t, cat("long ", strides), {x, b.apply(Fn::mul, x, x)}, 1, {16, 0});
  }
}

// Sums over programs that need several planes, copied tiles, or calls in another dtype.
void add_strided_sums(WorkTable& t) {
  for (const Shape& shape : {Shape{3, 18, 21}, Shape{2, 35, 300}, Shape{3, 2, 1100}}) {
    for (const DType dtype : {DType::f32, DType::i64}) {
      for (const int axes : {1, 2, 3}) {
        Builder b(shape);
        const int x = random_load(t, b, shape, dtype);
        const int y = b.apply(Fn::mul, x, random_load(t, b, shape, dtype));
        b.finish_with_sum(t, cat("strided ", dtype), {y, b.cast(y, DType::f32)}, axes);
      }
    }
  }
}

void add_layouts(WorkTable& t) {
  const Shape shapes[] = {{},        {0},       {1},         {3, 0, 2},       {1, 1, 1},
                          {2111},    {7, 5},    {67, 37},    {3, 1031},       {35, 300},
                          {1031, 2}, {5, 1, 9}, {3, 18, 21}, {2, 3, 4, 5, 3}, {2, 3, 600}};
  for (const Shape& shape : shapes) {
    for (const DType dtype : all_dtypes) {
      Builder b(shape);
      b.finish(t, cat("view ", dtype), {random_load(t, b, shape, dtype)});
    }
    for (const int steps : {3, 5, 8, 12, 20, 61}) add_random_program(t, shape, steps);
    Builder fill(shape);
    fill.finish(t, "constant", {fill.constant(DType::f32, 0.1)});
  }
  for (const DType dtype : all_dtypes) {
    for (const Shape& s : {Shape{3, 70}, Shape{4, 16}, Shape{67, 131}, Shape{35, 600}}) {
      Builder b(s);
      const int x = b.load(t.ordinary(dtype, s[0] * s[1]), {1, s[0]});
      b.finish(t, cat("transpose ", dtype), {x});
      const int y = b.dense(t.ordinary(dtype, s[0] * s[1]));
      const int row = b.load(t.ordinary(dtype, s[1]), {0, 1});
      b.finish(t, cat("fused transpose ", dtype),
               {b.apply(Fn::maximum, b.apply(Fn::minimum, x, y), row), x});
    }
  }
}

void add_training_steps(WorkTable& t, const Shape& shape) {
  constexpr DType f32 = DType::f32;
  const int64_t count = element_count(shape);
  Builder b(shape);
  const int x = b.dense(t.ordinary(f32, count));
  b.finish(t, "copy in place", {x}).in_place = true;
  const int y = b.apply(Fn::relu, b.apply(Fn::add, x, b.load(t.ordinary(f32, shape[1]), {0, 1})));
  b.finish(t, "bias and relu", {y});
  b.finish(t, "bias and relu in place", {y}).in_place = true;

  const int zero = b.constant(f32, 0);
  const int g = b.dense(t.ordinary(f32, count));
  const int masked = b.apply(Fn::where, b.apply(Fn::less, zero, g), x, zero);
  b.finish(t, "gradient of relu in place", {masked}).in_place = true;
  b.finish_with_sum(t, "gradient of relu and bias in place", {masked, b.apply(Fn::mul, masked, g)},
                    1, {4, static_cast<double>(shape[0])});
  t.cases.back().in_place = true;

  const int pixels = b.cast(b.dense(t.ordinary(DType::u8, count)), f32);
  b.finish(t, "pixels", {b.apply(Fn::div, pixels, b.constant(f32, 255))});

  const int beta = b.constant(f32, 0.9);
  const int rate = b.apply(Fn::pow, beta, b.load(scalar(3.0F), {0, 0}));
  const int velocity = b.apply(Fn::add, b.apply(Fn::mul, beta, b.dense(t.ordinary(f32, count))), g);
  const int stepped = b.apply(Fn::sub, x, b.apply(Fn::mul, rate, velocity));
  b.finish(t, "momentum", {stepped, velocity, velocity, rate, g}, {4, 8});
}

}  // namespace

int random_load(WorkTable& t, Builder& b, const Shape& shape, DType dtype) {
  std::vector<std::size_t> order(shape.size());
  for (std::size_t i = 0; i < order.size(); ++i) order[i] = order.size() - 1 - i;
  if (t.pick(0, 2) == 0) std::ranges::shuffle(order, t.random);
  const bool scalar = t.pick(0, 7) == 0;
  Shape strides(shape.size(), 0);
  int64_t offset = t.pick(0, 2);
  int64_t span = 1;
  for (const std::size_t axis : order) {
    const int64_t step = scalar ? 0 : std::array{1, 1, 1, 1, 1, 0, 0, -1, 2}[t.pick(0, 8)];
    strides[axis] = step * span;
    if (step < 0) offset += std::max<int64_t>(shape[axis] - 1, 0) * span;
    span *= std::max<int64_t>(std::abs(step) * shape[axis], 1);
  }
  return b.load(t.integers(dtype, span + 2, -3, 3), strides, offset);
}

void add_elementwise_cases(WorkTable& table) {
  for (std::size_t fn = 0; fn < fn_table.size(); ++fn) {
    for (const DType dtype : all_dtypes) {
      if (allows(fn_table[fn].accepts, dtype)) add_function(table, static_cast<Fn>(fn), dtype);
    }
  }
  add_layouts(table);
  add_row_programs(table);
  for (const Shape& shape : {Shape{1, 1}, Shape{64, 10}, Shape{9, 256}, Shape{3, 1031}}) {
    add_training_steps(table, shape);
  }
  add_strided_sums(table);
}

}  // namespace tutti::test
