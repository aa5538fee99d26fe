// Recurrences and scans.
#include <algorithm>
#include <cmath>

#include "test/ops/op_cases.hpp"

namespace tutti::test {
namespace {

using std::int64_t;

// x holds the inputs as [N, steps, Z] and the weights, and perhaps also h, c, the bias and the
// lengths. Returns the states as [steps, N, H]. With those options, the final h and c follow them.
Tensor unroll(Tensors x, Cell cell, bool reverse = false) {
  const bool has_options = x.size() > 2;
  const int64_t count = x[0].shape[0];
  const int64_t steps = x[0].shape[1];
  const int64_t width = x[1].shape[1];
  const auto sigmoid = [](double z) { return 1 / (1 + std::exp(-z)); };
  Line h = has_options ? x[2].data : Line(count * width);
  Line c = has_options ? x[3].data : h;
  Line states(steps * count * width);
  for (int64_t done = 0; done < steps; ++done) {
    const int64_t t = reverse ? steps - 1 - done : done;
    const Line before = h;
    for (int64_t e = 0; e < count * width; ++e) {
      const int64_t n = e / width;
      if (has_options && static_cast<double>(t) >= x[5][{n}]) continue;
      const auto given = [&](int64_t gate) { return x[0][{n, t, gate * width + e % width}]; };
      const auto recurrent = [&](int64_t gate) {
        const int64_t row = gate * width + e % width;
        double total = has_options ? x[4][{row}] : 0;
        for (int64_t j = 0; j < width; ++j) total += before[n * width + j] * x[1][{row, j}];
        return total;
      };
      const auto z = [&](int64_t gate) { return given(gate) + recurrent(gate); };
      if (cell == Cell::lstm) {
        c[e] = sigmoid(z(1)) * c[e] + sigmoid(z(0)) * std::tanh(z(2));
        h[e] = sigmoid(z(3)) * std::tanh(c[e]);
      } else if (cell == Cell::gru) {
        h[e] = sigmoid(z(1)) * h[e] +
               (1 - sigmoid(z(1))) * std::tanh(given(2) + sigmoid(z(0)) * recurrent(2));
      } else {
        h[e] = cell == Cell::tanh ? std::tanh(z(0)) : std::max(z(0), 0.0);
      }
      states[t * count * width + e] = h[e];
    }
  }
  if (!has_options) return {{steps, count, width}, states};
  for (const Line* last : {&h, &c}) states.insert(states.end(), last->begin(), last->end());
  return {{steps + 2, count, width}, states};
}

void add_recurrences(OpCases& table) {
  for (const auto& kind : {std::pair(Cell::tanh, "tanh"),
                           {Cell::relu, "relu"},
                           {Cell::lstm, "lstm"},
                           {Cell::gru, "gru"}}) {
    const Cell cell = kind.first;
    const int64_t z = cell == Cell::lstm ? 8 : cell == Cell::gru ? 6 : 2;
    const auto inputs = [&](int64_t steps) {
      return OpInput{.shape = {batch, steps, z}, .low = -1, .high = 1, .named_axis = 1};
    };
    const OpInput weights{{z, 2}, -1, 1};
    for (const int64_t steps : {0, 1, 2, 4}) {
      table.push_back({"recurrence, " + std::to_string(steps) + " steps of " + kind.second,
                       floats,
                       {inputs(steps), weights},
                       [=](Exprs x) { return recurrence(transpose(x[0], {1, 0, 2}), x[1], cell); },
                       [=](Tensors x) { return unroll(x, cell); }});
    }
    const bool reverse = cell == Cell::gru || cell == Cell::relu;
    const OpInput state{{batch, 2}, -1, 1};
    table.push_back(
        {std::string("recurrence, with options for ") + kind.second,
         floats,
         {inputs(3), weights, state, state, {{z}, -1, 1}, {{batch}, 0, 3, DType::i32}},
         [=](Exprs x) {
           const Expr c = cell == Cell::lstm ? x[3] : Expr();
           const Recurrent y =
               recurrence(transpose(x[0], {1, 0, 2}), x[1], cell, {x[2], c, x[4], x[5], reverse});
           return concatenate({y.states, stack({y.h, cell == Cell::lstm ? y.c : x[3]})});
         },
         [=](Tensors x) { return unroll(x, cell, reverse); }});
  }
}

void add_loops(OpCases& table) {
  // x is [N, steps]. A counter without rows goes along, and the result is [steps + 1, N].
  table.push_back({"scan, a weighted running sum",
                   {DType::i64, DType::f32, DType::f64},
                   {{.shape = {batch, 3}, .low = -1, .high = 1, .named_axis = 1},
                    {{batch}, -1, 1},
                    {{}, -1, 1}},
                   [](Exprs x) {
                     const auto step = [&](Exprs carry, Exprs at) -> ScanStep {
                       return {{carry[0] * x[2] + at[0] * carry[1], carry[1] + 1}, {carry[0]}};
                     };
                     const auto [last, before] = scan(step, {x[1], x[2]}, {transpose(x[0])});
                     return concatenate({before[0], expand_dims(last[0] + last[1], 0)});
                   },
                   [](Tensors x) {
                     const int64_t steps = x[0].shape[1];
                     const double factor = x[2].data[0];
                     return tabulate({steps + 1, x[0].shape[0]}, [&](const Index& at) {
                       double total = x[1][{at[1]}];
                       for (int64_t t = 0; t < at[0]; ++t)
                         total =
                             total * factor + x[0][{at[1], t}] * (factor + static_cast<double>(t));
                       return at[0] < steps ? total : total + factor + static_cast<double>(steps);
                     });
                   }});
  table.push_back({"scan, of discounted returns along the rows",
                   floats,
                   {{{batch, 2}, -1, 1}, {{2}, 0, 1}},
                   [](Exprs x) {
                     const auto step = [&](Exprs carry, Exprs at) -> ScanStep {
                       const Expr total = at[0] + x[1] * carry[0];
                       return {{total}, {total}};
                     };
                     return scan(step, {zeros_like(x[1])}, {x[0]}, {.reverse = true}).outputs[0];
                   },
                   [](Tensors x) {
                     return tabulate(x[0].shape, [&](const Index& at) {
                       double total = 0;
                       for (int64_t t = x[0].shape[0] - 1; t >= at[0]; --t)
                         total = x[0][{t, at[1]}] + x[1][{at[1]}] * total;
                       return total;
                     });
                   }});
}

}  // namespace

void add_sequence_cases(OpCases& table) {
  add_recurrences(table);
  add_loops(table);
}

}  // namespace tutti::test
