#include "test/support/work_cases.hpp"

#include <cmath>
#include <numeric>

#include "core/message.hpp"
#include "core/storage.hpp"
#include "test/support/work_table.hpp"

namespace tutti::test {

using namespace detail;
using std::int64_t;

int64_t WorkTable::pick(int64_t low, int64_t high) {
  return std::uniform_int_distribution<int64_t>(low, high)(random);
}

Array WorkTable::integers(DType dtype, int64_t count, int64_t low, int64_t high) {
  Array array = zeros<int64_t>({count});
  for (int64_t& value : array.values<int64_t>()) value = pick(low, high);
  return array.astype(dtype);
}

Array WorkTable::reals(DType dtype, int64_t count, double low, double high) {
  Array array = zeros<double>({count});
  std::uniform_real_distribution<double> draw(low, high);
  for (double& value : array.values<double>()) value = draw(random);
  return array.astype(dtype);
}

Array WorkTable::ordinary(DType dtype, int64_t count) {
  if (is_float(dtype)) return reals(dtype, count, -1, 1);
  if (dtype == DType::boolean) return integers(dtype, count, 0, 1);
  return integers(dtype, count, -(int64_t{1} << 62), int64_t{1} << 62);
}

namespace {

constexpr std::array floats{DType::f32, DType::f64};
constexpr std::array wide_numbers{DType::i32, DType::i64, DType::f32, DType::f64};
constexpr AxisSplit awkward_extents[] = {{0, 3, 2},  {3, 0, 2},    {2, 3, 0},    {1, 1, 1},
                                         {7, 10, 1}, {300, 9, 1},  {3, 2111, 1}, {2, 67, 3},
                                         {2, 1, 19}, {2, 35, 1031}};

int64_t count_of(const AxisSplit& e) { return e.outer * e.length * e.inner; }
Shape listed(const AxisSplit& e) { return {e.outer, e.length, e.inner}; }

// Puts NaN and both infinities at a few places.
Array spoiled(WorkTable& t, Array array) {
  for (int i = 0; i < 6 && array.size() > 0; ++i) {
    const double value = std::array{NAN, INFINITY, -INFINITY}[i % 3];
    store(array.dtype(), data_of(array), t.pick(0, array.size() - 1), Number(value));
  }
  return array;
}

void add_sources(WorkTable& t) {
  const MicroBatch micro_batch{
      .random_key = 0xFEDCBA9876543210, .first_in_team = 13, .first_in_worker = 5};
  using enum work::RowsBefore;
  for (const DType dtype : all_dtypes) {
    for (const auto& w : {work::Iota{dtype, 0, 1, none}, work::Iota{dtype, 1031, 3, none},
                          work::Iota{dtype, 7, 1, in_worker}, work::Iota{dtype, 300, 3, in_team}}) {
      t.cases.push_back(
          {cat("iota ", dtype, " ", w.count), w, {}, {{dtype, w.count}}, {}, micro_batch});
    }
  }
  for (const DType dtype : floats) {
    const auto add = [&](AxisSplit e, int64_t team_rows, bool per_row, MicroBatch where) {
      t.cases.push_back(
          {cat("uniform ", dtype, " ", listed(e), " of ", team_rows, " from ", where.first_in_team),
           work::Uniform{dtype, e, team_rows, per_row, 7},
           {},
           {{dtype, count_of(e)}},
           {},
           where});
    };
    for (const AxisSplit& e : awkward_extents) {
      add(e, e.length, false, micro_batch);
      add(e, e.length + 20, true, micro_batch);
      t.cases.push_back({cat("uniform ", dtype, " ", listed(e), " indexed"),
                         work::Uniform{dtype, e, 5000, true, 7, true},
                         {t.integers(DType::i64, e.length, 0, 4999)},
                         {{dtype, count_of(e)}},
                         {},
                         micro_batch});
    }
    // The counter carries into its second word.
    const int64_t carry = (int64_t{16} << 32) / static_cast<int64_t>(size_of(dtype));
    add({1, 100, 1}, 2 * carry, true,
        {.random_key = ~std::uint64_t{0}, .first_in_team = carry - 43});
  }
}

void add_concats(WorkTable& t) {
  for (const DType dtype : all_dtypes) {
    for (const auto& w : {work::Concat{dtype, 0, {2, 3}}, work::Concat{dtype, 3, {0, 0}},
                          work::Concat{dtype, 1, {5}}, work::Concat{dtype, 7, {1, 0, 1031, 3}},
                          work::Concat{dtype, 3, Shape(40, 2)}}) {
      std::vector<Array> parts;
      parts.reserve(w.lengths.size());
      for (const int64_t length : w.lengths) parts.push_back(t.ordinary(dtype, w.outer * length));
      const int64_t count = w.outer * std::reduce(w.lengths.begin(), w.lengths.end());
      t.cases.push_back(
          {cat("concat ", dtype, " ", w.outer, " x ", w.lengths), w, parts, {{dtype, count}}});
    }
  }
}

void add_reduction(WorkTable& t, ReduceOp reduce_op, AxisSplit e, const Array& in,
                   Tolerance tolerance, const char* note) {
  t.cases.push_back(
      {cat("reduction ", name_of(reduce_op), " ", in.dtype(), " ", listed(e), note),
       work::Reduction{in.dtype(), reduce_op, e},
       {in},
       {{size_of(in.dtype()) == 1 && reduce_op == ReduceOp::sum ? DType::i64 : in.dtype(),
         e.outer * e.inner}},
       tolerance});
}

void add_reductions(WorkTable& t) {
  for (const AxisSplit& e : awkward_extents) {
    const int64_t count = count_of(e);
    const auto length = static_cast<double>(e.length);
    for (const DType dtype : all_dtypes) {
      const Array in = t.ordinary(dtype, count);
      if (size_of(dtype) == 1) add_reduction(t, ReduceOp::sum, e, in, {}, "");
      for (const ReduceOp reduce_op : {ReduceOp::max, ReduceOp::min}) {
        add_reduction(t, reduce_op, e, in, {}, "");
        if (is_float(dtype)) add_reduction(t, reduce_op, e, spoiled(t, in.copy()), {}, ", special");
      }
      if (size_of(dtype) == 1) continue;
      const Tolerance of_sum{4, 2 * length};
      add_reduction(t, ReduceOp::sum, e, in, of_sum, "");
      if (is_float(dtype))
        add_reduction(t, ReduceOp::sum, e, spoiled(t, in.copy()), of_sum, ", special");
      // Odd factors, so that a wrapped product does not settle at zero.
      Array factors = is_float(dtype) ? t.reals(dtype, count, 0.9, 1.1) : in.copy();
      for (int64_t i = 0; i < count && !is_float(dtype); ++i) {
        store(dtype, data_of(factors), i, Number(load(dtype, data_of(in), i).integer | 1));
      }
      add_reduction(t, ReduceOp::prod, e, factors, {length, 0}, "");
    }
  }
  // One running f32 total would be off by thousands of times as much.
  const Array many = t.reals(DType::f32, 3'000'000, 0.1, 0.1001);
  add_reduction(t, ReduceOp::sum, {1, 3'000'000, 1}, many, {16, 0}, ", long");
  add_reduction(t, ReduceOp::sum, {1, 1'000'000, 3}, many, {16, 0}, ", long");
}

void add_scans(WorkTable& t) {
  const auto add = [&](AxisSplit e, const Array& in, Tolerance tolerance, const char* note) {
    for (const bool reverse : {false, true}) {
      t.cases.push_back({cat("scan ", in.dtype(), " ", listed(e), reverse ? " reverse" : "", note),
                         work::Cumsum{in.dtype(), e, reverse},
                         {in},
                         {{in.dtype(), in.size()}},
                         tolerance});
    }
  };
  for (const AxisSplit& e : awkward_extents) {
    const Tolerance of_sum{4, 2 * static_cast<double>(e.length)};
    for (const DType dtype : wide_numbers) add(e, t.ordinary(dtype, count_of(e)), of_sum, "");
    add(e, spoiled(t, t.ordinary(DType::f32, count_of(e))), of_sum, ", special");
  }
  add({1, 50'000, 1}, t.reals(DType::f32, 50'000, 0.1, 0.1001), {4, 0}, ", long");
}

void add_top_indices(WorkTable& t) {
  for (const DType dtype : all_dtypes) {
    for (const AxisSplit& e : awkward_extents) {
      if (e.inner > 100 && dtype != DType::f32) continue;
      Array in = t.integers(dtype, count_of(e), -20, 20);  // With many ties.
      if (is_float(dtype)) in = spoiled(t, in);
      for (const int64_t k :
           {int64_t{0}, int64_t{1}, int64_t{5}, std::min<int64_t>(e.length, 70)}) {
        if (k > e.length) continue;
        for (const bool largest : {true, false}) {
          t.cases.push_back(
              {cat("top_indices ", dtype, " ", listed(e), largest ? " largest " : " least ", k),
               work::TopIndices{dtype, e, k, largest},
               {in},
               {{DType::i64, e.outer * k * e.inner}}});
        }
      }
    }
  }
}

void add_argsorts(WorkTable& t) {
  for (const DType dtype : all_dtypes) {
    for (const AxisSplit e : {AxisSplit{0, 3, 2},
                              {2, 0, 2},
                              {2, 3, 0},
                              {3, 1, 2},
                              {2, 7, 3},
                              {3, 64, 1},
                              {1, 130, 2},
                              {2, 517, 1}}) {
      const Array ties = t.integers(dtype, count_of(e), -20, 20);
      for (const Array& in :
           {is_float(dtype) ? spoiled(t, ties) : ties, t.ordinary(dtype, count_of(e))}) {
        for (const bool descending : {false, true}) {
          t.cases.push_back({cat("argsort ", dtype, " ", listed(e), descending ? " down " : " up ",
                                 t.cases.size()),
                             work::Argsort{dtype, e, descending},
                             {in},
                             {{DType::i64, in.size()}}});
        }
      }
    }
  }
}

// The factors are -1, 0 and 1, so that every step is exact.
void add_linear_scans(WorkTable& t) {
  for (const DType dtype : wide_numbers) {
    for (const AxisSplit e : {AxisSplit{0, 3, 2}, {2, 0, 2}, {3, 1, 2}, {2, 37, 3}, {300, 4, 1}}) {
      for (const bool reverse : {false, true}) {
        t.cases.push_back(
            {cat("linear_scan ", dtype, " ", listed(e), reverse ? " reverse" : ""),
             work::LinearScan{dtype, e, reverse, reverse ? 0 : 1},
             {t.integers(dtype, count_of(e), -1, 1), t.integers(dtype, count_of(e), -9, 9)},
             {{dtype, count_of(e)}}});
      }
    }
  }
}

void add_matmuls(WorkTable& t) {
  const auto add = [&](DType dtype, const Shape& s, bool special) {
    const int64_t batch = s[0], m = s[1], k = s[2], n = s[3];
    const Array a = t.ordinary(dtype, batch * m * k);
    const Array b = t.ordinary(dtype, batch * k * n);
    for (const int flips : {0, 1, 2, 3}) {
      t.cases.push_back(
          {cat("matmul ", dtype, " ", s, flips & 1 ? " a'" : "", flips & 2 ? " b'" : ""),
           work::Matmul{dtype, batch, m, k, n, (flips & 1) != 0, (flips & 2) != 0},
           {special ? spoiled(t, a.copy()) : a, b},
           {{dtype, batch * m * n}},
           {4, static_cast<double>(k)}});
    }
    WorkCase adding = t.cases.end()[-t.pick(1, 4)];
    adding.name += ", added";
    adding.inputs.push_back(t.ordinary(dtype, batch * m * n));
    adding.updates = std::get<work::Matmul>(adding.work).accumulate = true;
    t.cases.push_back(std::move(adding));
  };
  const Shape small[] = {{0, 2, 3, 4},   {1, 0, 3, 4},   {1, 2, 0, 4},   {1, 2, 3, 0},
                         {1, 1, 1, 1},   {1, 1, 301, 1}, {1, 37, 1, 5},  {1, 1, 67, 35},
                         {2, 35, 67, 1}, {3, 7, 5, 9},   {2, 13, 33, 48}};
  const Shape large[] = {{1, 64, 256, 10}, {1, 10, 64, 256}, {1, 64, 10, 256}, {1, 32, 531, 70},
                         {1, 271, 9, 300}, {1, 530, 3, 288}, {1, 1, 600, 300}, {1, 300, 600, 1}};
  for (const DType dtype : wide_numbers) {
    for (const Shape& s : small) add(dtype, s, false);
  }
  for (const DType dtype : floats) {
    for (const Shape& s : large) add(dtype, s, false);
    add(dtype, {1, 21, 11, 19}, true);
    for (int i = 0; i < 16; ++i) add(dtype, {1, i + 1, t.pick(1, 20), t.pick(1, 70)}, false);
  }
  // Several blocks along each axis, and bands of rows.
  for (const Shape& s : {Shape{1, 131, 530, 277}, Shape{1, 13, 1100, 70}, Shape{1, 20, 150, 600},
                         Shape{1, 2100, 33, 61}, Shape{1, 61, 33, 2100}}) {
    add(DType::f32, s, false);
  }
  for (const Shape& s : {Shape{1, 7, 131, 9}, Shape{2, 1, 43, 131}}) add(DType::f32, s, true);
  for (const DType dtype : floats) add(dtype, {1, 512, 21, 256}, false);
}

void add_indexing(WorkTable& t, work::Indexing w, const Array& indices, const char* note) {
  const std::string name = cat(w.dtype, " ", listed(w.table), " by ", w.count, " ", w.index_dtype,
                               w.along ? " along" : "", note);
  const int64_t picked = w.table.outer * w.count * w.table.inner;
  t.cases.push_back({"take " + name,
                     work::Take{w},
                     {t.ordinary(w.dtype, count_of(w.table)), indices},
                     {{w.dtype, picked}}});
  if (w.dtype == DType::boolean) return;
  t.cases.push_back({"scatter_add " + name,
                     work::ScatterAdd{w},
                     {t.ordinary(w.dtype, picked), indices},
                     {{w.dtype, count_of(w.table)}},
                     {4, 2.0 * static_cast<double>(w.count)}});
  if (w.index_dtype != DType::i64) return;
  WorkCase adding = t.cases.back();
  adding.name += ", added";
  adding.inputs.push_back(t.cases.end()[-2].inputs[0]);
  adding.updates = std::get<work::ScatterAdd>(adding.work).accumulate = true;
  t.cases.push_back(std::move(adding));
}

void add_indexings(WorkTable& t) {
  constexpr std::pair<AxisSplit, int64_t> sizes[] = {
      {{0, 3, 2}, 4}, {{2, 0, 3}, 0},   {{2, 3, 0}, 4},    {{2, 3, 2}, 0},
      {{1, 1, 1}, 1}, {{64, 10, 1}, 1}, {{1, 5, 1}, 1031}, {{3, 200, 37}, 9}};
  for (const DType index_dtype : {DType::u8, DType::i32, DType::i64}) {
    for (const bool along : {false, true}) {
      for (const auto& [table, count] : sizes) {
        work::Indexing w{DType::f32, index_dtype, table, count, along, "take: the index"};
        const Array good =
            t.integers(index_dtype, w.index_count(), 0, std::max<int64_t>(table.length - 1, 0));
        if (good.size() > 0) {
          Array bad = good.copy();  // The first of two is reported.
          store(index_dtype, data_of(bad), bad.size() - 1, Number(table.length));
          add_indexing(t, w, bad.copy(), ", index too large");
          store(index_dtype, data_of(bad), bad.size() / 2, Number(-1));
          add_indexing(t, w, bad.copy(), ", negative index");
          if (index_dtype == DType::i64) {
            store(index_dtype, data_of(bad), 0, Number(int64_t{1} << 32));
            add_indexing(t, w, bad, ", index beyond 32 bits");
          }
        }
        for (const DType dtype : all_dtypes) {
          w.dtype = dtype;
          add_indexing(t, w, good, "");
        }
      }
    }
  }
  add_indexing(t, {DType::f32, DType::i64, {2, 0, 3}, 1, false, "take: the index"},
               zeros<int64_t>({1}), ", empty table");
}

void add_log_softmaxes(WorkTable& t) {
  for (const DType dtype : floats) {
    for (const AxisSplit& e : awkward_extents) {
      const auto add = [&](const Array& in, const char* note) {
        t.cases.push_back({cat("log_softmax ", dtype, " ", listed(e), note),
                           work::LogSoftmax{dtype, e},
                           {in},
                           {{dtype, in.size()}},
                           {8, 16}});
      };
      add(t.reals(dtype, count_of(e), -5, 5), "");
      add(t.reals(dtype, count_of(e), -1e4, 1e4), ", far apart");
      add(t.reals(dtype, count_of(e), 1e5, 1e5 + 4), ", far from zero");
      add(spoiled(t, t.reals(dtype, count_of(e), -5, 5)), ", special");
    }
  }
}

void add_lstm_cells(WorkTable& t, DType dtype, int64_t batch, int64_t width) {
  using enum work::LstmCell::Pass;
  const WorkCase::Output state{dtype, batch * width}, gates{dtype, 4 * batch * width};
  const auto states = [&] { return t.reals(dtype, state.count, -2, 2); };
  const auto z = [&] { return t.reals(dtype, gates.count, -5, 5); };
  for (const int ends : {0, 1, 2, 3}) {
    const bool first = (ends & 1) != 0, last = (ends & 2) != 0;
    const auto unless = [&](bool unread, const Array& in) { return unread ? spoiled(t, in) : in; };
    const std::string name =
        cat(dtype, " ", batch, " x ", width, first ? " first" : "", last ? " last" : "");
    t.cases.push_back({"lstm_cell " + name,
                       work::LstmCell{forward, dtype, batch, width, first, last},
                       {z(), unless(first, z()), unless(first, states())},
                       {gates, state, state},
                       {4, 8}});
    t.cases.push_back({"lstm_cell gradient " + name,
                       work::LstmCell{gradient, dtype, batch, width, first, last},
                       {states(), unless(last, states()), unless(last, states()),
                        t.reals(dtype, gates.count, 0, 1), states(), unless(first, states())},
                       {gates, state},
                       {4, 16}});
  }
}

void add_lstms(WorkTable& t) {
  for (const DType dtype : floats) {
    for (const auto& [batch, width] : {std::pair{0, 3}, {3, 0}, {2, 5}, {3, 16}, {7, 37}})
      add_lstm_cells(t, dtype, batch, width);
  }
}

}  // namespace

const std::vector<WorkCase>& work_cases() {
  static const std::vector<WorkCase> cases = [] {
    WorkTable table;
    for (auto* add : {add_elementwise_cases, add_sources, add_concats, add_reductions, add_scans,
                      add_top_indices, add_argsorts, add_linear_scans, add_matmuls, add_indexings,
                      add_log_softmaxes, add_lstms, add_linear_algebra_cases, add_image_cases,
                      add_line_cases, add_product_cases}) {
      add(table);
    }
    return std::move(table.cases);
  }();
  return cases;
}

}  // namespace tutti::test
