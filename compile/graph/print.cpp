// Values and graphs as text.
#include "compile/graph/print.hpp"

#include <algorithm>
#include <ostream>
#include <unordered_map>
#include <utility>

#include "compile/registry.hpp"

namespace tutti {

using namespace detail;

namespace {

Type public_type(const ValueType& type) { return {type.dtype, type.dims}; }

// The op's settings that its name and type do not show.
std::string settings(const Node& node) {
  if (const auto* op = node.as<op::Reduction>()) return cat("axes ", op->axes);
  if (const auto* op = node.as<op::Transpose>()) return cat(op->permutation);
  if (const auto* op = node.as<op::Slice>()) {
    return cat("axis ", op->axis, ", from ", op->begin, ", step ", op->step);
  }
  if (const auto* op = node.as<op::Concat>()) return cat("axis ", op->axis);
  if (const auto* op = node.as<op::Scan>()) return cat("axis ", op->axis);
  if (const auto* op = node.as<op::LogSoftmax>()) return cat("axis ", op->axis);
  if (const auto* op = node.as<op::TopIndices>()) return cat("axis ", op->axis);
  if (const auto* op = node.as<op::Take>()) return cat("axis ", op->axis);
  if (const auto* op = node.as<op::Extent>()) return cat(op->dim);
  if (const auto* op = node.as<op::Fill>()) return cat(op->value);
  if (const auto* op = node.as<op::Combine>()) {
    return cat(op->reduce, op->scope == Scope::worker ? ", within the worker" : "");
  }
  return "";
}

}  // namespace

std::ostream& operator<<(std::ostream& out, const Type& type) {
  return out << type.dtype << cat(type.dims);
}

std::ostream& operator<<(std::ostream& out, Reduce op) {
  constexpr std::array names{"avg", "sum", "prod", "max", "min", "gather", "none"};
  const auto index = static_cast<std::size_t>(op);
  return out << (index < names.size() ? names[index] : "no reduction");
}

std::ostream& operator<<(std::ostream& out, const Expr& expr) {
  if (is_empty(expr)) return out << "an empty Expr";
  const char* separator = "";
  for (const auto& line : graph_text({&expr, 1}).lines)
    out << std::exchange(separator, "\n") << line.first;
  return out;
}

namespace detail {

GraphText graph_text(std::span<const Expr> roots) {
  GraphText text;
  std::unordered_map<const Node*, std::string> labels;
  const auto label = [&](const Expr& value) {
    const Node& node = node_of(value);
    return labels[&node] + (node.results.size() > 1 ? cat('.', index_of(value)) : "");
  };
  int numbered = 0;
  for (const Expr& value : in_order(roots)) {
    const Node& node = node_of(value);
    const auto is_value = [&](const Expr& root) { return same_value(root, value); };
    if (const auto* fill = node.as<op::Fill>(); fill && std::ranges::none_of(roots, is_value)) {
      labels[&node] = cat(fill->value);  // A number stands where it is used.
      continue;
    }
    labels[&node] = is_source(node) ? title_of(value) : cat('%', numbered++);
    std::string arguments;
    for (const Expr& input : node.inputs)
      arguments += (arguments.empty() ? "" : ", ") + label(input);
    if (const std::string extra = settings(node); !extra.empty()) {
      arguments += (arguments.empty() ? "" : "; ") + extra;
    }
    std::string line = cat(labels[&node], " = ", op_name(node.op),
                           arguments.empty() ? "" : '(' + arguments + ')', " :");
    for (const ValueType& result : node.results) line += cat(' ', public_type(result));
    text.lines.emplace_back(std::move(line), node.origin);
  }
  for (const Expr& root : roots) text.roots.push_back(label(root));
  return text;
}

std::string op_name(const Op& op) {
  if (const auto* map = std::get_if<op::Map>(&op)) return info(map->fn).name;
  if (const auto* reduction = std::get_if<op::Reduction>(&op)) return name_of(reduction->reduce_op);
  if (const auto* kernel = std::get_if<op::UserKernel>(&op)) return kernel_info(kernel->id).name;
  if (const auto* same = std::get_if<op::Identity>(&op); same != nullptr && same->stops_gradient) {
    return "stop_gradient";
  }
  return std::visit([](const auto& which) { return which.name; }, op);
}

std::string title_of(const Expr& expr) {
  for (const Node* node = &node_of(expr); true; node = &node_of(node->inputs[0])) {
    if (const auto* input = node->as<op::Input>()) return input->title;
    if (const auto* variable = node->as<op::Variable>()) return variable->title;
    const auto* map = node->as<op::Map>();
    if (!(node->as<op::Reshape>() || node->as<op::Broadcast>() || node->as<op::Transpose>() ||
          node->as<op::Identity>() || (map != nullptr && map->fn == Fn::cast))) {
      return "";
    }
  }
}

std::string describe(const Expr& expr) {
  const Node& node = node_of(expr);
  const Type type = public_type(type_of(expr));
  const std::string title = title_of(expr);
  if (is_source(node)) return cat('\'', title, "' (", type, ')');
  return cat(type, " (from ", title.empty() ? "" : cat('\'', title, "', "), node.origin, ')');
}

}  // namespace detail
}  // namespace tutti
