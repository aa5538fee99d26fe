
#include "compile/graph/print.hpp"

#include <algorithm>
#include <ostream>

#include "compile/registry.hpp"
#include "core/text.hpp"

namespace tutti {

using namespace detail;

namespace {

Type public_type(const ValueType& type) { return {type.dtype, type.dims}; }

// The functions that a fused op applies: "mul+add+relu".
std::string name_of_program(const op::Fused& fused) {
  constexpr std::size_t most_named = 5;
  std::vector<std::string_view> names;
  for (const op::Fused::Value& value : fused.values) {
    const auto* apply = std::get_if<op::Fused::Apply>(&value.source);
    const auto* reduce = std::get_if<op::Fused::Reduce>(&value.source);
    std::string_view name = apply ? info(apply->fn).name : reduce ? name_of(reduce->op) : "";
    if (std::holds_alternative<op::Fused::Draw>(value.source)) name = op::Uniform::name;
    if (!name.empty() && std::ranges::count(names, name) == 0) names.push_back(name);
  }
  if (fused.form == op::Fused::Form::sums) names.emplace_back("sum");
  if (names.empty())
    return std::holds_alternative<Number>(fused.values[0].source) ? "fill" : "rearrange";
  if (names.size() > most_named) {
    names.resize(most_named);
    names.emplace_back("...");
  }
  return join_strings(names, "+");
}

// The op's settings that its name and type do not show.
std::string settings(const Node& node) {
  constexpr std::array scopes{", over the team", ", over the worker", ""};
  if (const auto* op = node.as<op::Reduction>())
    return cat("axes ", op->axes, scopes[static_cast<int>(op->scope)]);
  if (const auto* op = node.as<op::Identity>())
    return op->label.empty() ? "" : "named " + printable(op->label);
  if (const auto* op = node.as<op::Transpose>()) return cat(op->permutation);
  if (const auto* op = node.as<op::Slice>()) {
    return cat("axis ", op->axis, ", from ", op->begin, ", step ", op->step);
  }
  if (const auto* op = node.as<op::Fused>()) {
    std::vector<Number> numbers;
    for (const auto& value : op->values) {
      if (const auto* number = std::get_if<Number>(&value.source)) numbers.push_back(*number);
    }
    return numbers.empty() ? "" : cat("numbers ", numbers);
  }
  if (const auto* op = node.as<op::Scan>())
    return cat(op->length, " steps", op->reverse ? " in reverse" : "");
  if (const auto* op = node.as<op::Extent>()) return cat(op->dim);
  if (const auto* op = node.as<op::Fill>()) return cat(op->value);
  if (const auto* op = node.as<op::Combine>()) {
    return cat(op->reduce, op->scope == Scope::worker ? ", within the worker" : "");
  }
  if (const auto* op = node.as<op::Collective>())
    return cat(op->reduce, scopes[static_cast<int>(op->scope)]);
  if (const auto* op = node.as<op::Matmul>(); op && (op->transpose_a || op->transpose_b))
    return cat(op->transpose_a ? 'T' : 'N', op->transpose_b ? 'T' : 'N');  // As BLAS has them.
  const auto axis = axis_of(node.op);
  return axis ? cat("axis ", *axis) : "";
}

// What passes have decided about a node. Nothing, for a graph as the user wrote it.
std::string remarks(const Attributes& attributes) {
  const auto [stage, is_gradient, placement] = attributes;
  return cat(is_gradient ? ", gradient" : "", stage < 0 ? "" : cat(", stage ", stage),
             placement.stage < 0 ? "" : cat(", on stage ", placement.stage),
             placement.experts == 0 ? "" : cat(", on expert ", placement.expert));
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
  const GraphText text = graph_text(Graph({&expr, 1}));
  return out << join_strings(map_to_vector(text.lines, [](auto& line) { return line.first; }),
                             "\n");
}

namespace detail {

std::string GraphText::label(const Graph& graph, const Expr& value) const {
  return labels[graph.id(value)] +
         (node_of(value).results.size() > 1 ? cat('.', index_of(value)) : "");
}

GraphText graph_text(const Graph& graph) {
  GraphText text;
  std::vector<std::string>& labels = text.labels;
  labels.resize(graph.size());
  const auto label = [&](const Expr& value) { return text.label(graph, value); };
  int numbered = 0;
  for (NodeId id = 0; id < graph.size(); ++id) {
    const Node& node = graph[id];
    if (const auto* fill = node.as<op::Fill>(); fill && !graph.is_output(id)) {
      labels[id] = cat(fill->value);  // A number is shown where it is used.
      continue;
    }
    labels[id] = is_source(node) ? source_name(graph.value(id)) : cat('%', numbered++);
    std::string arguments = join_strings(map_to_vector(node.inputs, label), ", ");
    if (const std::string extra = settings(node); !extra.empty()) {
      arguments += (arguments.empty() ? "" : "; ") + extra;
    }
    std::string line = cat(labels[id], " = ", op_name(node.op),
                           arguments.empty() ? "" : '(' + arguments + ')', " :");
    for (const ValueType& result : node.results)
      line += cat(result.sharded ? " shard of " : " ", public_type(result));
    text.lines.emplace_back(line + remarks(graph.attributes(id)), node.origin);
  }
  for (const GraphOutput& output : graph.outputs()) text.outputs.push_back(label(output.value));
  return text;
}

std::string op_name(const Op& op) {
  if (const auto* map = std::get_if<op::Map>(&op)) return info(map->fn).name;
  if (const auto* fused = std::get_if<op::Fused>(&op)) return name_of_program(*fused);
  if (const auto* reduction = std::get_if<op::Reduction>(&op)) return name_of(reduction->reduce_op);
  if (const auto* kernel = std::get_if<op::UserKernel>(&op)) return kernel_info(kernel->id).name;
  if (const auto* algebra = std::get_if<op::LinearAlgebra>(&op))
    return work::LinearAlgebra::names[static_cast<std::size_t>(algebra->routine)];
  if (const auto* same = std::get_if<op::Identity>(&op); same != nullptr && same->stops_gradient) {
    return "stop_gradient";
  }
  return std::visit([](const auto& which) { return which.name; }, op);
}

std::string source_name(const Expr& expr) {
  for (const Node* node = &node_of(expr); true; node = &node_of(node->inputs[0])) {
    if (const auto* input = node->as<op::Input>()) return input->label;
    if (const auto* variable = node->as<op::Variable>()) return variable->label;
    if (const auto* parameter = node->as<op::Parameter>()) return parameter->label;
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
  const std::string label = source_name(expr);
  if (is_source(node)) return cat('\'', label, "' (", type, ')');
  return cat(type, " (from ", label.empty() ? "" : cat('\'', label, "', "), node.origin, ')');
}

}  // namespace detail
}  // namespace tutti
