// Attention, and the products in bf16.
#include "core/message.hpp"
#include "core/storage.hpp"
#include "test/support/work_table.hpp"

namespace tutti::test {
namespace {

using namespace detail;
using std::int64_t;

// Sums of small whole numbers are exact in f32, so each result has one right rounding.
void add_bf16_matmuls(WorkTable& t) {
  constexpr DType bf16 = DType::bf16;
  for (const Shape& s : {Shape{1, 2, 0, 4}, Shape{1, 1, 301, 1}, Shape{3, 7, 5, 9},
                         Shape{1, 70, 64, 96}, Shape{1, 3, 1100, 5}, Shape{1, 1030, 2, 1031}}) {
    const int64_t batch = s[0], m = s[1], k = s[2], n = s[3];
    for (const int flips : {0, 1, 2, 3}) {
      work::Matmul w{bf16,       batch,         m, k, n, (flips & 1) != 0, (flips & 2) != 0,
                     flips == 1, flips % 2 == 1};
      WorkCase c{cat("matmul bf16 ", s, " ", flips),
                 w,
                 {t.integers(bf16, batch * m * k, -9, 9), t.integers(bf16, batch * k * n, -9, 9)},
                 {{w.result_dtype(), batch * m * n}}};
      c.updates = w.accumulate;
      if (c.updates) c.inputs.push_back(t.integers(DType::f32, batch * m * n, -999, 999));
      t.cases.push_back(std::move(c));
    }
  }
}

// Each query sees a run of keys, which may be empty, and has holes in it.
Array banded_mask(WorkTable& t, int64_t rows, int64_t keys) {
  Array mask = t.integers(DType::boolean, rows * keys, 0, 1);
  auto* seen = reinterpret_cast<bool*>(data_of(mask));
  for (int64_t i = 0; i < rows * keys; ++i) {
    const int64_t centre = i / keys * 2 % (keys + 20);
    seen[i] = seen[i] && std::abs(i % keys - centre) < 9;
  }
  return mask;
}

void add_attention(WorkTable& t, work::Attention w) {
  const auto floats = [&](int64_t count) {
    return t.reals(DType::f32, count, -1, 1).astype(w.dtype);
  };
  const int64_t rows = w.batch * w.queries * w.heads;
  const int64_t key_rows = w.batch * w.keys * w.groups;
  WorkCase c{"",
             w,
             {floats(rows * w.depth), floats(key_rows * w.depth), floats(key_rows * w.value_depth)},
             {{w.dtype, rows * w.value_depth}},
             {1, 8},
             {.random_key = 0xFEDCBA9876543210, .first_in_team = 3}};
  if (w.mask) {
    c.inputs.push_back(
        banded_mask(t,
                    (w.mask->by_batch ? w.batch : 1) * (w.mask->by_head ? w.heads : 1) *
                        (w.mask->by_query ? w.queries : 1),
                    w.keys));
  }
  if (w.dropout > 0 && !w.draw) c.inputs.push_back(t.integers(DType::boolean, rows * w.keys, 0, 1));
  c.name = cat("attention ", w.dtype, " ",
               Shape{w.batch, w.queries, w.keys, w.heads, w.groups, w.depth, w.value_depth}, " ",
               t.cases.size());
  if (w.dtype == DType::bf16) c.tolerance = {1, 0.001};
  t.cases.push_back(c);

  std::get<work::Attention>(c.work).pass = work::Attention::Pass::gradient;
  c.name += ", gradient";
  c.inputs.insert(c.inputs.begin() + 3, floats(rows * w.value_depth));
  c.outputs = {{w.dtype, rows * w.depth},
               {w.dtype, key_rows * w.depth},
               {w.dtype, key_rows * w.value_depth}};
  if (w.dtype == DType::f32) c.tolerance = {16, 32};
  t.cases.push_back(std::move(c));
}

// The three bits of `turn` choose a causal mask, a mask and dropout.
work::Attention with_options(WorkTable& t, work::Attention w, int turn, int64_t first_draw) {
  w.causal = (turn & 1) != 0;
  if ((turn & 2) != 0) w.mask = {t.pick(0, 1) == 1, t.pick(0, 1) == 1, t.pick(0, 3) > 0};
  if ((turn & 4) != 0) w.dropout = 0.25;
  if (const int64_t per_row = w.heads * w.queries * w.keys; turn > 4)
    w.draw = {7, per_row, per_row, first_draw};
  return w;
}

void add_attentions(WorkTable& t) {
  const Shape shapes[] = {{0, 3, 3, 2, 2, 4, 4},     {1, 0, 3, 2, 1, 4, 4},
                          {1, 3, 0, 2, 1, 4, 4},     {1, 1, 1, 1, 1, 1, 1},
                          {2, 7, 19, 4, 2, 5, 3},    {2, 41, 9, 3, 1, 16, 8},
                          {1, 101, 101, 2, 2, 8, 17}};
  for (const Shape& s : shapes) {
    for (int turn = 0; turn < 8; ++turn) {
      work::Attention w{work::Attention::Pass::forward,
                        turn % 3 == 2 ? DType::bf16 : DType::f32,
                        s[0],
                        s[1],
                        s[2],
                        s[3],
                        s[4],
                        s[5],
                        s[6],
                        0.4F};
      add_attention(t, with_options(t, w, turn, 5));
    }
  }
}

}  // namespace

std::vector<WorkCase> attention_cases_for_gpus() {
  const Shape shapes[] = {{0, 3, 3, 2, 2, 8, 24},     {1, 0, 3, 2, 1, 8, 24},
                          {1, 3, 0, 2, 1, 8, 24},     {2, 7, 19, 4, 2, 8, 24},
                          {2, 41, 9, 3, 1, 8, 24},    {1, 131, 197, 2, 1, 8, 24},
                          {1, 160, 160, 1, 1, 64, 64}};
  WorkTable t;
  for (const Shape& s : shapes) {
    for (int turn = 0; turn < 8; ++turn) {
      if (s[5] == 64 && turn < 5) continue;  // Each kernel takes seconds to build.
      work::Attention w{{}, DType::bf16, s[0], s[1], s[2], s[3], s[4], s[5], s[6], 0.7F};
      add_attention(t, with_options(t, w, turn, 0));
    }
  }
  // A weight is at most 4 / 3, and is rounded by up to half an epsilon. A query's weights add up to
  // no more than one does, but a key's gradient has such a term from every query.
  for (WorkCase& c : t.cases) {
    const auto& w = std::get<work::Attention>(c.work);
    const bool is_forward = w.pass == work::Attention::Pass::forward;
    c.tolerance = {1, 0.5 * std::sqrt(is_forward ? 1 : w.queries * w.heads / w.groups)};
  }
  return std::move(t.cases);
}

void add_product_cases(WorkTable& table) {
  add_bf16_matmuls(table);
  add_attentions(table);
  for (const AxisSplit& e : {AxisSplit{2, 3, 7}, AxisSplit{2, 3, 200}}) {
    table.cases.push_back({cat("uniform bool ", e.inner),
                           work::Uniform{DType::boolean, e, 9, true, 7, false, 0, 0.3F},
                           {},
                           {{DType::boolean, e.outer * e.length * e.inner}},
                           {},
                           {.random_key = 77, .first_in_team = 5}});
  }
}

}  // namespace tutti::test
