#include "compile/passes/passes.hpp"

namespace tutti::detail {

Graph draw_in_attention(Graph graph) {
  const auto mask_of = [&](NodeId id) -> const op::Uniform* {
    const auto* attention = graph[id].as<op::Attention>();
    if (attention == nullptr || attention->dropout == 0) return nullptr;
    const auto* uniform = node_of(graph[id].inputs.back()).as<op::Uniform>();
    return uniform != nullptr && uniform->is_consecutive() ? uniform : nullptr;
  };
  bool has_any = false;
  for (NodeId id = 0; id < graph.size() && !has_any; ++id) has_any = mask_of(id) != nullptr;
  if (!has_any) return graph;
  return rewrite(graph, [&](NodeId id, Exprs& inputs) -> Exprs {
    const op::Uniform* mask = mask_of(id);
    if (mask == nullptr) return {};
    op::Attention attention = *graph[id].as<op::Attention>();
    attention.ordinal = mask->ordinal;
    attention.row_inner = rows_in(mask->dims) == 0 ? 0 : mask->row_inner;
    inputs.pop_back();
    return make_all(attention, std::move(inputs));
  });
}

}  // namespace tutti::detail
