// Tables that are large enough for their gradients to be lists of rows. The reference device makes
// them dense.
#include <tutti/nn.hpp>

#include "test/team/updates.hpp"

namespace tutti::test {
namespace {

constexpr std::int64_t entries = 1400;
constexpr std::int64_t width = 97;  // So that blocks of an update end within rows.

// Half of them are among the first three, and so repeat. The last row is always there.
Array some_indices(Shape shape, std::uint64_t seed) {
  Array indices = zeros<std::int64_t>(std::move(shape));
  std::mt19937_64 engine(seed);
  for (std::int64_t& index : indices.values<std::int64_t>())
    index = static_cast<std::int64_t>(engine() % (engine() % 2 == 0 ? 3 : entries));
  indices.values<std::int64_t>().back() = entries - 1;
  return indices;
}

struct Table {
  Expr rows_at(const Expr& at) const { return take(table, at, 0); }

  Shared table = shared("table", random_array({entries, width}, 1));
  Expr ids = input<std::int64_t>("ids", {rows, 3});
  Expr loss = mean(square(tanh(rows_at(ids)) - 1));
};

}  // namespace

TEST_CASE_FIXTURE(Table, "every rule gives a table the dense answer") {
  const Shared bias = shared("bias", zeros<double>({width}));
  const Expr whole = loss + mean(sin(rows_at(entries - 1 - slice(ids, 1, 0, 1)) + bias));
  for (const auto rule :
       {+[] { return nn::sgd(); }, +[] { return nn::adagrad(1e-3); },
        +[] { return nn::momentum(); }, +[] { return nn::adam(0.9, 0.99, 1e-3); }}) {
    for (const int extras : {0, 1, 2}) {
      CAPTURE(extras);
      auto slopes = nn::gradients(whole, {table, bias});
      if (extras > 0) slopes = nn::clip_by_global_norm(slopes, 0.01);
      if (extras > 1) slopes = nn::add_weight_decay(slopes, {table, bias}, 0.1);
      check_updates({.inputs = {ids},
                     .outputs = {whole},
                     .updates = rule().apply({table, bias}, slopes, 0.5)},
                    {some_indices({7, 3}, extras)});
    }
  }
}

TEST_CASE_FIXTURE(Table, "a table's answer is the same for one row, and for more than it has") {
  for (const std::int64_t count : {1, 50, 200, 600}) {
    CAPTURE(count);
    for (const nn::Optimizer& rule : {nn::sgd(), nn::nesterov()}) {
      check_updates({.inputs = {ids}, .updates = rule.minimize(loss, {table}, 50)},
                    {some_indices({count, 3}, count)}, 1e-11, {3});
    }
  }
}

TEST_CASE_FIXTURE(Table, "a look-up's gradient may go anywhere") {
  const Shared other = shared("other", random_array({entries, width}, 2));
  const Expr slope = grad(loss, table);
  const Expr decayed = other * 0.9;
  const Expr tied = loss + mean(matmul(sum(rows_at(ids), 1), transpose(table)));
  const std::vector<std::vector<Update>> cases{
      {{table, table - grad(tied, table)}},
      {{table, table - slope}, {other, slope}},
      {{table, table - slope}, {other, other + table}},
      {{table, other - slope}, {other, table}},
      {{other, slope * 2}},
      {{other, decayed}, {table, table + decayed - slope}},
      {{table, table - clip(slope, -1e-3, 1e-3)}},
      {{table, table - nn::gradients(loss, {table}, nn::Sync::average)[0]}},
      {{table, table * 0.5 - slope * other}, {other, other + 1}},
      {{table, table - slope / (1 + sum(abs(slope + 1)))}},
      {{table, table - slope * mean(other, 0)}},
      {{table, table - sign(slope)}, {other, maximum(other, slope)}}};
  for (std::size_t i = 0; i < cases.size(); ++i) {
    CAPTURE(i);
    check_updates({.inputs = {ids}, .outputs = {sum(table)}, .updates = cases[i]},
                  {some_indices({5, 3}, i)}, 1e-10, {3});
    // The named reduction makes it take the replicated plan.
    check_updates({.inputs = {ids}, .outputs = {{sum(ids), Reduce::sum}}, .updates = cases[i]},
                  {some_indices({5, 3}, i)}, 1e-10, {3});
  }
}

TEST_CASE_FIXTURE(Table, "a bad index changes no row, and a solo call updates as the team does") {
  Team team = team_of(3);
  Team twin = team_of(3);
  const FunctionSpec spec{.inputs = {ids}, .updates = nn::momentum().minimize(loss, {table}, 9)};
  const Function f = team.function(spec);
  Array bad = some_indices({4, 3}, 1);
  bad.values<std::int64_t>()[5] = entries;
  CHECK_REFUSED(f({bad}), "1400");
  f.solo({some_indices({4, 3}, 1)});
  twin.function(spec)({some_indices({4, 3}, 1)});
  CHECK(near(doubles(team.get(table, 2)), doubles(twin.get(table, 2)), 1e-11));
}

TEST_CASE_FIXTURE(Table, "a bad index is refused even if only the gradient would use it") {
  Team team = team_of(2);
  const Shared other = shared("other", zeros<double>({entries, width}));
  const Expr slope = grad(sum(rows_at(ids)), table);
  for (const std::vector<Update>& updates :
       {std::vector<Update>{{other, slope * 0.5}, {table, table - other}},
        {{table, table - slope}}}) {
    const Function f = team.function({.inputs = {ids}, .updates = updates});
    for (const std::int64_t bad : {entries, std::int64_t{-1}})
      check_error([&] { f({array<std::int64_t>({1, 3}, {0, bad, 1})}); },
                  {"gradient of take", "1400"});
  }
}

TEST_CASE_FIXTURE(Table, "copies of a table that differ each take the team's step") {
  Team team = team_of(2);
  team.set(table, zeros<double>({entries, width}), 1);
  Doubles own = doubles(team.get(table, 0)), other(own.size());
  team.function({.inputs = {ids}, .updates = {{table, table + grad(sum(rows_at(ids)), table)}}})(
      {array<std::int64_t>({2, 3}, {0, 0, 0, 0, 0, 0})});
  for (std::int64_t column = 0; column < width; ++column) own[column] += other[column] = 6;
  CHECK(doubles(team.get(table, 0)) == own);
  CHECK(doubles(team.get(table, 1)) == other);
}

}  // namespace tutti::test
