// What each rank of a pipeline or a mixture is given to do.
#include <doctest/doctest.h>

#include <algorithm>

#include "compile/definition.hpp"
#include "tutti/ops.hpp"

namespace tutti::detail {
namespace {

FunctionSpec descent(const Expr& x, const Expr& loss, const std::vector<Shared>& weights) {
  FunctionSpec spec{.inputs = {x}, .outputs = {loss}};
  const Exprs gradients = grad(loss, weights);
  for (std::size_t i = 0; i < weights.size(); ++i)
    spec.updates.push_back({weights[i], weights[i] - gradients[i]});
  return spec;
}

Expr dense_layer(const Expr& x, std::vector<Shared>& weights) {
  return tanh(matmul(x, weights.emplace_back(shared("w", zeros<float>({8, 8})))));
}

}  // namespace

TEST_CASE("a stage keeps as many micro-batches as there are stages from it on") {
  constexpr int stages = 4;
  const Expr x = input<float>("x", {rows, 8});
  std::vector<Shared> weights;
  Expr h = dense_layer(x, weights);
  for (int stage = 1; stage < stages; ++stage) h = dense_layer(end_stage(h), weights);
  const Compiled compiled = Definition(descent(x, mean(h), weights))
                                .compile({}, {.several_slices = true, .team = {stages, 1}}, true);
  for (int stage = 0; stage < stages; ++stage) {
    const Schedule& schedule = compiled.schedules[stage];
    CHECK(std::ranges::max(schedule.buffers, {}, &Buffer::copies).copies == stages - stage);
    CHECK(std::ranges::count(schedule.sections, true, &Section::is_loop) == 1);
    CHECK(std::ranges::count(schedule.buffers, BufferKind::variable, &Buffer::kind) == 1);
  }
}

TEST_CASE("an expert's gradient is neither reduced nor sent") {
  const Expr x = input<float>("x", {rows, 8});
  const AllToAll exchange = all_to_all(argmax(x, 1), 8);
  Exprs parts = exchange.send(x);
  std::vector<Shared> weights;
  for (Expr& part : parts) part = dense_layer(part, weights);
  const Expr loss = mean(exchange.send_back(parts));
  CHECK(flops({loss}) == 2 * 8 * 8);
  for (const Schedule& schedule :
       Definition(descent(x, loss, weights)).compile({}, {.team = {1, 4}}, true).schedules) {
    CHECK(std::ranges::count(schedule.buffers, BufferKind::update, &Buffer::kind) == 2);
    for (const Step& step : schedule.steps) {
      if (!step.is<step::StartCollectives>() && !step.is<step::SendRecv>()) continue;
      for (const int slot : step.outputs) CHECK(schedule.views[slot].dims.empty());
    }
  }
}

TEST_CASE("flops counts products, convolutions and recurrences for one row") {
  const Shared filters = shared("filters", zeros<float>({4, 3, 2, 2}));
  const Expr images = conv2d(input<float>("x", {rows, 3, 6, 6}), filters);
  CHECK(flops({images}) == 2 * (5 * 5 * 4) * (3 * 2 * 2));
  CHECK(flops({grad(sum(square(images)), filters)}) == 2 * flops({images}));
  const Expr states = recurrence(full({7, rows, 12}, 1), full({12, 3}, 1), Cell::lstm);
  CHECK(flops({states}) == 2 * 7 * 12 * 3);
}

}  // namespace tutti::detail
