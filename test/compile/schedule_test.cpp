// What the passes make of a graph: the steps of its schedule, and where its buffers lie.
#include <doctest/doctest.h>

#include <algorithm>

#include "compile/definition.hpp"
#include "test/compile/transposes.hpp"
#include "tutti/ops.hpp"

namespace tutti::detail {
namespace {

Schedule schedule_of(const FunctionSpec& spec, ScheduleOptions options = {}) {
  return Definition(spec).compile({}, options, true).schedules[0];
}

template <class Kind>
long count_steps(const Schedule& schedule) {
  return std::ranges::count_if(schedule.steps, &Step::is<Kind>);
}

template <class Op>
long count(const Schedule& schedule) {
  return std::ranges::count_if(schedule.steps,
                               [](const Step& step) { return step.computes<Op>() != nullptr; });
}

bool transposes(const Step& step) {
  const auto* fused = step.computes<op::Fused>();
  return fused != nullptr && std::ranges::any_of(fused->values, [](const op::Fused::Value& value) {
           return transposed_input(value) >= 0;
         });
}

// One step of gradient descent on three layers.
FunctionSpec perceptron(std::int64_t width) {
  const Expr x = input<float>("x", {rows, width});
  std::vector<Shared> weights;
  Expr h = x;
  for (int layer = 0; layer < 3; ++layer) {
    h = relu(matmul(h, transpose(weights.emplace_back(shared("w", zeros<float>({width, width}))))));
  }
  const Expr loss = mean(h);
  FunctionSpec spec{.inputs = {x}, .outputs = {loss}};
  for (const Shared& w : weights) spec.updates.push_back({w, w - 0.1 * grad(loss, w)});
  return spec;
}

}  // namespace

TEST_CASE("a graph prints one op a line") {
  const Expr x = input<float>("x", {rows, Dim("n") * 2});
  CHECK(cat(sum(exp(x) * 3, 0)) == R"(x = input : f32[rows, n * 2]
%0 = exp(x) : f32[rows, n * 2]
%1 = mul(%0, 3) : f32[rows, n * 2]
%2 = sum(%1; axes [0]) : f32[n * 2])");
}

TEST_CASE("ranks that share memory each compute a part of a large update, and all of a small one") {
  const auto sharded_updates = [](std::int64_t width, bool shares) {
    return Definition(perceptron(width))
        .compile({}, {.shards_updates = shares}, true)
        .sharded_updates;
  };
  CHECK(sharded_updates(256, true) == std::vector(3, true));
  CHECK(sharded_updates(256, false) == std::vector(3, false));
  CHECK(sharded_updates(4, true) == std::vector(3, false));
}

TEST_CASE("a training step has one round of combines, no transposes and no copies") {
  const Schedule schedule = schedule_of(perceptron(8));
  CHECK(count_steps<step::StartCollectives>(schedule) == 1);
  CHECK(count<op::Matmul>(schedule) == 3 + 3 + 2);  // Shared among the three `grad`s; none for x.
  CHECK(std::ranges::none_of(schedule.steps, transposes));
  CHECK(count_steps<step::Store>(schedule) == 1);  // The loss. Updates are computed in place.
  CHECK(std::ranges::count(schedule_of(perceptron(8), {.several_slices = true}).sections, true,
                           &Section::is_loop) == 1);
}

TEST_CASE("a device that overlaps gets gradients in buckets, before the backward pass ends") {
  const Schedule schedule = schedule_of(perceptron(1024), {.overlaps = true});
  CHECK(count_steps<step::StartCollectives>(schedule) == 3);
  const auto first = std::ranges::find_if(schedule.steps, &Step::is<step::StartCollectives>);
  CHECK(std::any_of(first, schedule.steps.end(),
                    [](const Step& step) { return step.computes<op::Matmul>(); }));
}

TEST_CASE("buckets start between other collectives, which do not wait for them") {
  const Expr x = input<float>("x", {rows, 1024});
  std::vector<Expr> weights;
  Expr y = x;
  for (int layer = 0; layer < 3; ++layer) {
    weights.push_back(shared("w", zeros<float>({1024, 1024})));
    y = matmul(y, weights.back());
    y = tanh(y - mean(y, 0));
  }
  const auto slopes = grad(sum(y), weights);
  const Schedule schedule = schedule_of(
      {.inputs = {x}, .outputs = {slopes[0], slopes[1], slopes[2]}}, {.overlaps = true});
  std::string order;  // B is a bucket, w a wait for the others, and W a wait for all.
  for (const Step& each : schedule.steps) {
    if (const auto* start = each.as<step::StartCollectives>(); start && start->in_background)
      order += 'B';
    if (const auto* wait = each.as<step::WaitCollectives>())
      order += wait->for_background ? 'W' : 'w';
  }
  CHECK(order == "wwwwBwBwBW");
}

TEST_CASE("an elementwise chain is one step, with every output that is needed") {
  const Shared w = shared("w", zeros<float>({4, 4}));
  const Shared m = shared("m", zeros<float>({4, 4}));
  const Expr g = input<float>("g", {4});
  const Expr next = 0.9 * m + g;
  CHECK(count_steps<step::Compute>(
            schedule_of({.inputs = {g}, .updates = {{m, next}, {w, w - 0.1 * tanh(next)}}})) == 1);
}

TEST_CASE("a state that nothing reads is updated in the same step as its parameter") {
  const Shared w = shared("w", zeros<float>({4, 4}));
  const Shared m = shared("m", zeros<float>({4, 4}));
  const Expr g = input<float>("g", {4, 4});
  const Expr step = g * sqrt(m);
  const Expr next = 0.9 * m + 0.1 * square(step);
  CHECK(count_steps<step::Compute>(
            schedule_of({.inputs = {g}, .updates = {{m, next}, {w, w - step}}})) == 1);
}

TEST_CASE("normalising stores neither the centred values nor their squares") {
  const Expr x = input<float>("x", {rows, 10});
  const Expr centred = x - mean(x, 0);
  const Schedule schedule =
      schedule_of({.inputs = {x}, .outputs = {centred / sqrt(mean(square(centred), 0))}});
  const auto is_as_large_as_x = [&](const Buffer& buffer) {
    return buffer.kind == BufferKind::workspace && schedule.views[buffer.view].dims == x.dims();
  };
  CHECK(count<op::Reduction>(schedule) == 1);
  CHECK(std::ranges::count_if(schedule.buffers, is_as_large_as_x) == 1);
}

TEST_CASE("with slices, the products for a weight's gradient add themselves up") {
  const Schedule schedule = schedule_of(perceptron(8), {.several_slices = true});
  CHECK(std::ranges::count_if(schedule.steps, [](const Step& step) {
          return step.computes<op::Matmul>() && step.computes<op::Matmul>()->accumulate;
        }) == 3);
}

TEST_CASE("only what must be whole is gathered") {
  const Expr a = input<float>("a", {rows, 8});
  const Expr b = input<float>("b", {rows, 4});
  const auto gathered = [&](const Expr& value) {
    const Schedule schedule = schedule_of({.inputs = {a, b}, .outputs = {sum(value)}});
    std::string types;
    for (const Step& step : schedule.steps) {
      if (step.is<step::Gather>()) types += cat(schedule.views[step.outputs[0]].dims);
    }
    return types;
  };
  const Expr pairs = matmul(a, transpose(concatenate({b, b}, 1)));
  CHECK(gathered(cross_entropy(pairs, arange(rows))) == "[team rows, 8]");
  CHECK(gathered(take(b, argmax(a, 1))) == "[team rows, 4]");
  CHECK(gathered(take(a, arange(rows))).empty());
  CHECK(gathered(expand_dims(arange(rows), 0) < expand_dims(arange(rows), 1)).empty());
}

TEST_CASE("with slices, a contrastive loss takes three loops, and holds no [rows, rows] matrix") {
  const Expr x = input<float>("x", {rows, 8});
  const Shared w = shared("w", zeros<float>({8, 4}));
  const Expr scores = matmul(matmul(x, w), transpose(matmul(sin(x), w)));
  const Expr loss =
      mean(cross_entropy(scores, arange(rows)) + cross_entropy(transpose(scores), arange(rows)));
  const Schedule schedule =
      schedule_of({.inputs = {x}, .outputs = {loss, grad(loss, w)}}, {.several_slices = true});
  CHECK(std::ranges::count(schedule.sections, true, &Section::is_loop) == 3);
  const Dim all = dim_of(Symbol::team_rows);
  for (const BufferView& view : schedule.views) {
    CHECK(!divide(product(view.dims), all * all));
    CHECK(view.dims != Dims{all, 8});
  }
}

TEST_CASE("buffers that are alive together never overlap, and the others share memory") {
  for (const bool several_slices : {false, true}) {
    const Schedule schedule = schedule_of(perceptron(64), {.several_slices = several_slices});
    Extents extents;
    extents.set(Symbol::rows, 100);
    const WorkspaceLayout layout = lay_out(schedule, extents, {true});
    std::size_t unshared = 0;
    for (int a = 0; a < std::ssize(schedule.buffers); ++a) {
      unshared += layout.sizes[a];
      for (int b = 0; b < a; ++b) {
        const Buffer& one = schedule.buffers[a];
        const Buffer& other = schedule.buffers[b];
        if (one.first_step > other.last_step || other.first_step > one.last_step ||
            one.overwrites == b)
          continue;
        CHECK((layout.offsets[a] + layout.sizes[a] <= layout.offsets[b] ||
               layout.offsets[b] + layout.sizes[b] <= layout.offsets[a] || layout.sizes[a] == 0 ||
               layout.sizes[b] == 0));
      }
    }
    CHECK(layout.bytes < unshared * 2 / 3);
  }
}

}  // namespace tutti::detail
