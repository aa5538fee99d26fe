#include "compile/graph/node.hpp"

#include <algorithm>
#include <atomic>

#include "compile/graph/inference.hpp"

#include "compile/registry.hpp"

namespace tutti {

DType Expr::dtype() const { return detail::type_of(*this).dtype; }

const std::vector<Dim>& Expr::dims() const { return detail::type_of(*this).dims; }

namespace detail {
namespace {

Exprs all_results(const std::shared_ptr<const Node>& node) {
  Exprs results(node->results.size());
  for (std::size_t i = 0; i < results.size(); ++i) {
    Access::node(results[i]) = node;
    Access::index(results[i]) = static_cast<int>(i);
  }
  return results;
}

}  // namespace

Node::~Node() {
  // Releasing an input may destroy it, and so on down a chain. So a destructor that runs inside
  // another only queues its inputs, and the outermost one releases them in a loop.
  thread_local Exprs* pending = nullptr;
  if (pending != nullptr) {
    std::ranges::move(inputs, std::back_inserter(*pending));
    return;
  }
  Exprs queue = std::move(inputs);
  pending = &queue;
  while (!queue.empty()) {
    const Expr last = std::move(queue.back());
    queue.pop_back();
  }
  pending = nullptr;
}

// A product or a look-up in a layer of the user's own belongs where its weights do.
static const char* branch_of_weights(const Node& node) {
  if (node.as<op::Map>() || node.inputs.size() != 2) return "";
  for (const Expr& input : node.inputs) {
    const Node* source = &node_of(input);
    if (source->as<op::Transpose>()) source = &node_of(source->inputs[0]);
    if (source->variable && !node.as<op::Grad>()) return source->variable->branch;
  }
  return "";
}

Exprs make_all(Op op, Exprs inputs, std::shared_ptr<VariableInfo> variable,
               std::shared_ptr<const DefaultUpdate> default_update) {
  static std::atomic<std::uint64_t> made = 0;
  auto node = std::make_shared<Node>();
  node->op = std::move(op);
  node->inputs = std::move(inputs);
  node->origin = LocationScope::origin();
  if (*node->origin.branch == '\0') node->origin.branch = branch_of_weights(*node);
  node->serial = made++;
  node->variable = std::move(variable);
  node->default_update = std::move(default_update);
  Inference::run(*node);
  return all_results(node);
}

void refuse_empty() { refuse("an Expr is empty: it was default-constructed or moved from"); }

Exprs results_of(const Expr& expr) { return all_results(Access::node(expr)); }

Expr first_result(Expr expr) {
  if (is_empty(expr)) refuse_empty();
  Access::index(expr) = 0;
  return expr;
}

Dims dims_in(const Node& node) {
  Dims dims = node.settings;
  for (const ValueType& result : node.results) {
    std::ranges::copy_if(result.dims, std::back_inserter(dims),
                         [](Dim dim) { return !dim.fixed(); });
  }
  return dims;
}

std::vector<Symbol> symbols_in(const Node& node) {
  std::vector<Symbol> symbols;
  for (const Dim dim : dims_in(node))
    std::ranges::copy(symbols_in(dim), std::back_inserter(symbols));
  return symbols;
}

int resolve(Axis axis, int rank, const Expr& of) {
  if (axis.index < -rank || axis.index >= rank) {
    refuse("there is no axis ", axis.index, " for ", describe(of));
  }
  return static_cast<int>(axis.index < 0 ? axis.index + rank : axis.index);
}

std::optional<int> axis_of(const Op& op) {
  return std::visit(
      [](const auto& which) -> std::optional<int> {
        if constexpr (requires { which.axis; }) return which.axis;
        return std::nullopt;
      },
      op);
}

std::variant<Work, WorkList> work_of(const Op& op, const Sizes& sizes) {
  return std::visit(
      [&](const auto& which) -> std::variant<Work, WorkList> {
        if constexpr (requires { which.work(sizes); }) return which.work(sizes);
        broken_invariant();
      },
      op);
}

}  // namespace detail
}  // namespace tutti
