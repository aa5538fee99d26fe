// The indexed graph, its attributes, and the verifier.
#include <doctest/doctest.h>

#include "compile/definition.hpp"
#include "compile/passes/verify.hpp"
#include "test/support/checks.hpp"

namespace tutti::detail {
namespace {

using test::here;

std::vector<NodeId> listed(std::span<const NodeId> ids) { return {ids.begin(), ids.end()}; }

Graph lowered(const Exprs& outputs) {
  return run_passes(run_passes(Graph(outputs), Phase::prepare, {}), Phase::lower, {});
}

// The stages of the gradient's matmuls that cite this line.
std::vector<int> backward_matmuls(const Graph& graph, const std::string& line) {
  std::vector<int> stages;
  for (NodeId id = 0; id < graph.size(); ++id) {
    if (graph[id].as<op::Matmul>() && cat(graph[id].origin) == line + ": gradient of matmul") {
      CHECK(graph.attributes(id).is_gradient);
      stages.push_back(graph.attributes(id).stage);
    }
  }
  return stages;
}

}  // namespace

TEST_CASE("a graph numbers its nodes, inputs first, and knows their uses") {
  const Expr x = input<float>("x", {3});
  const Expr y = exp(x);
  const Expr z = y * y;
  Graph graph(Exprs{sin(x), z, y});
  REQUIRE(graph.size() == 4);
  CHECK(listed(graph.inputs(graph.id(z))) == std::vector{1, 1});
  CHECK(listed(graph.users(graph.id(x))) == std::vector{1, 3});
  CHECK(graph.uses(graph.id(y)) == 3);

  graph.set_outputs({graph.outputs()[0]});
  CHECK(graph.size() == 2);
  CHECK(!graph.find(y));
  CHECK(listed(graph.users(graph.id(x))) == std::vector{1});
}

TEST_CASE("what a rewrite makes takes the position, origin and attributes of what it replaces") {
  const Expr x = input<float>("x", {3});
  const auto [y, line] = std::pair(exp(x), here());
  const Expr untouched = sin(x);
  Graph graph(Exprs{y, untouched});
  graph.attributes(graph.id(y)).stage = 2;
  const LocationScope enclosing("outer", std::source_location::current());
  const Graph next = rewrite(graph, [&](NodeId id, Exprs& inputs) {
    return id == graph.id(y) ? Exprs{tanh(cos(inputs[0]))} : Exprs();
  });
  REQUIRE(next.size() == 4);
  for (const NodeId id : {1, 2}) {
    CHECK(next.attributes(id).stage == 2);
    CHECK(cat(next[id].origin) == line + ": exp");
  }
  CHECK(same_value(next.value(3), untouched));
  CHECK(next.attributes(3).stage == -1);
}

TEST_CASE("gradients that pass through a combine keep the line and the stage of their own op") {
  const Expr x = input<float>("x", {rows, 4});
  const Shared w = shared("w", zeros<float>({4, 4}));
  const auto [first, first_line] = std::pair(matmul(x, w), here());
  const Expr h = end_stage(first);
  const Expr centred = h - combine(mean(h, 0), Reduce::avg);
  const Graph graph = lowered({combine(grad(mean(square(centred)), w), Reduce::avg)});
  // One is the micro-batch's own term, and the other comes through the combine in stage 1.
  CHECK(backward_matmuls(graph, first_line) == std::vector{0, 0});
}

TEST_CASE("the gradient of a transposed weight is labelled as that of its matmul") {
  const Expr x = input<float>("x", {rows, 4});
  const Shared w = shared("w", zeros<float>({3, 4}));
  const Expr transposed = transpose(w);
  const auto [y, line] = std::pair(matmul(x, transposed), here());
  CHECK(backward_matmuls(simplify(lowered({grad(sum(square(y)), w)})), line).size() == 1);
}

TEST_CASE("the verifier names the pass and the rule that a broken graph breaks") {
  const Expr x = input<float>("x", {rows, 4});
  const auto check = [](const Graph& graph, Phase phase) {
    verify(graph, graph.outputs(), phase, "mine");
  };
  const Graph written(Exprs{global(sum(x))});
  CHECK_NOTHROW(check(written, Phase::prepare));
  CHECK_REFUSED(
      verify(written, written.outputs(), Phase::lower, "mine", std::array{&needs_lowering}),
      "after the pass mine, global");

  const Expr flat = input<float>("flat", {256});
  const Expr shard = make(op::Shard{}, {flat});
  CHECK_REFUSED(check(Graph(Exprs{shard + flat}), Phase::optimize), "same dims and sharding");
  CHECK_REFUSED(check(Graph(Exprs{cumsum(shard, 0)}), Phase::optimize), "reads a shard");

  Graph placed(Exprs{exp(x)});
  placed.attributes(0).placement = {0};
  placed.attributes(1).placement = {1};
  CHECK_REFUSED(check(placed, Phase::optimize), "lack one of its inputs");
  CHECK_REFUSED(verify(Graph(Exprs{flat}), placed.outputs(), Phase::optimize, "mine"),
                "changed its type");
}

TEST_CASE("an update is equal on all ranks if all that it reads outside a collective is") {
  const Expr x = input<float>("x", {rows});
  const std::vector<Shared> v{shared("a", zeros<float>({})), shared("b", zeros<float>({})),
                              shared("c", zeros<float>({2}), {Dim("n")}),
                              shared("d", zeros<float>({}))};
  Definition function({.inputs = {x},
                       .updates = {{v[0], v[0] + sum(x * v[1])},
                                   {v[1], v[0] * v[1]},
                                   {v[2], full({Dim("n")}, 1) + 0 * sum(x * sum(v[2]))},
                                   {v[3], sum(x), Scope::worker}}});
  const auto equal_unless = [&](int variable, bool lengths_differ) {
    function.replication().evaluate([&](int index) { return index != variable; },
                                    [&](Symbol) { return !lengths_differ; });
    std::string equal;
    for (std::size_t i = 0; i < v.size(); ++i)
      equal += function.replication().is_equal(i) ? v[i].name() : "";
    return equal;
  };
  CHECK(equal_unless(-1, false) == "abc");
  CHECK(equal_unless(0, false) == "c");
  CHECK(equal_unless(1, false) == "ac");
  CHECK(equal_unless(2, false) == "abc");
  CHECK(equal_unless(-1, true) == "ab");
}

TEST_CASE("no name but `rows` is reserved, and a whole named axis can be sliced") {
  for (const char* name : {"part", "replica", "replicas", "team rows"}) {
    const Expr x = input<float>("x", {rows, Dim(name)});
    CHECK(is_users(symbols_in(x.dims()[1])[0]));
    CHECK(same_value(slice(x, 1, 0), x));
    CHECK(slice(x, 1, -1, {}, -1).dims() == x.dims());
  }
  CHECK(Dim("rows") == rows);
}

}  // namespace tutti::detail
