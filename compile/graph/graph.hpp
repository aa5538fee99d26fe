// The graph that passes work on. Users build immutable nodes (node.hpp), which point only to their
// inputs and may belong to many functions. A Graph numbers the nodes that some outputs need, inputs
// first, and adds what is true of each in this graph alone: its users and its Attributes. A pass
// keeps what it learns in vectors indexed by NodeId, and makes the next graph with `rewrite`.
#pragma once

#include <array>
#include <functional>
#include <limits>
#include <span>
#include <unordered_map>

#include "compile/graph/node.hpp"

namespace tutti::detail {

// A node's position in its graph. Steps run in this order wherever they can.
using NodeId = int;

// What passes decide about a node. The nodes that replace one inherit its attributes.
struct Attributes {
  int stage = -1;            // The pipeline stage it was written in, or -1. Set by assign_stages.
  bool is_gradient = false;  // It is part of a backward pass. Set by differentiate.
  Placement placement{};     // The ranks that compute it. Set by assign_placements.
};

struct GraphOutput {
  Expr value;
  Level scope = Level::team;  // Whose rows it covers: the whole batch's, or one worker's.
  Expr variable{};            // The variable whose next value it is. Empty for a result.
  Placement placement{};      // The ranks that must end up with it. Set by assign_placements.

  bool is_result() const { return is_empty(variable); }
};

// The most ops that a function, a gradient or a printed expression may have, as written.
inline constexpr int most_ops = 1'000'000;

class Graph {
 public:
  Graph() = default;
  // These two index all that the outputs depend on, in the order in which it was made. They throw
  // Error beyond `most_ops`.
  explicit Graph(std::vector<GraphOutput> outputs);
  explicit Graph(std::span<const Expr> results);

  int size() const { return static_cast<int>(entries_.size()); }
  const Node& operator[](NodeId id) const { return node_of(value(id)); }
  const Expr& value(NodeId id) const { return entries_[id].value; }  // The node's first result.
  NodeId id(const Expr& value) const { return find(value).value(); }
  std::optional<NodeId> find(const Expr& value) const;
  std::span<const NodeId> inputs(NodeId id) const { return entries_[id].inputs.in(inputs_); }
  // In order. A node that reads this one twice is listed twice.
  std::span<const NodeId> users(NodeId id) const { return entries_[id].users.in(users_); }
  bool is_output(NodeId id) const { return entries_[id].output_uses > 0; }
  int uses(NodeId id) const {
    return static_cast<int>(users(id).size()) + entries_[id].output_uses;
  }
  // The uses of one of a node's results. An output of any of them counts.
  int uses_of(const Expr& value) const;
  const Attributes& attributes(NodeId id) const { return entries_[id].attributes; }
  Attributes& attributes(NodeId id) { return entries_[id].attributes; }
  const std::vector<GraphOutput>& outputs() const { return outputs_; }

  // A pass builds a graph with `add`, and ends with `set_outputs`. Uses are known only after that.
  //
  // Appends the nodes that `values` depend on and that are not here yet, in the order in which they
  // were made. Empty values are skipped.
  void add(std::span<const Expr> values, const Attributes& attributes,
           std::size_t limit = std::numeric_limits<std::size_t>::max());
  // Drops the nodes that these outputs do not need, which renumbers the others.
  void set_outputs(std::vector<GraphOutput> outputs);
  // The same, with the outputs of `old`, whose values here are given by `translate`.
  void set_outputs(const Graph& old, const std::function<Expr(const GraphOutput&)>& translate);

 private:
  struct Range {
    std::span<const NodeId> in(const std::vector<NodeId>& list) const {
      return {list.data() + first, count};
    }
    std::uint32_t first = 0, count = 0;
  };
  struct Entry {
    Expr value;
    Attributes attributes;
    Range inputs{}, users{};
    int output_uses = 0;
  };
  static constexpr std::size_t page_size = 128;
  int& id_plus_one(const Node& node) {
    return ids_[node.serial / page_size][node.serial % page_size];
  }
  void find_users();

  std::vector<Entry> entries_;
  std::vector<NodeId> inputs_, users_;
  // From Node::serial to NodeId + 1, in pages. Nodes are made in runs, so few pages hold them all,
  // and stay in the cache. A hash map with an entry for each node would not.
  std::unordered_map<std::uint64_t, std::array<int, page_size>> ids_;
  std::vector<GraphOutput> outputs_;
};

// Returns the values that replace the results of node `id`, given its inputs in the new graph. If
// it returns none, the node's op is applied to `inputs`, which the rule may have changed.
using Rule = std::function<Exprs(NodeId id, Exprs& inputs)>;

// Applies `rule` to each node in order. What the rule makes takes that node's position, origin and
// attributes, so ops that the user wrote together stay together.
Graph rewrite(const Graph& graph, const Rule& rule);
// The op of `old` applied to `inputs`. That is `old` itself if they are its own.
Exprs rebuild(const Expr& old, const Exprs& inputs);

// Every node that `roots` depend on, each by its first result, inputs first.
Exprs in_order(std::span<const Expr> roots);

}  // namespace tutti::detail
