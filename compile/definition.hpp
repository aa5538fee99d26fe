// The compiler's entry point. A Definition is a FunctionSpec, checked and lowered once. `compile`
// then makes the schedules for one way of calling it: a choice of outputs, one slice or several,
// and a mesh. The master keeps the results, and knows nothing else of the compiler.
#pragma once

#include <optional>
#include <set>
#include <span>

#include "compile/replication.hpp"
#include "compile/requirements.hpp"
#include "compile/schedule/scheduler.hpp"
#include "tutti/function.hpp"

namespace tutti::detail {

struct Compiled {
  struct Result {
    Type type;
    bool
        from_all_ranks;  // Each rank writes its own rows of it. Otherwise the master writes it all.
  };

  // A table whose gradient is only the rows that are looked up.
  struct Lookups {
    Dim count;          // In the whole batch.
    std::int64_t most;  // With more of them, a dense gradient does better.
  };

  Requirements requirements;
  std::vector<Schedule> schedules;  // By rank, or just one if all ranks run the same.
  std::vector<Result> results;
  // By Definition::variables: the ranks that must hold it. Empty for one that is not used.
  std::vector<std::optional<Placement>> placements;
  // By update: whether the ranks share one next value, of which each writes its shard.
  std::vector<bool> sharded_updates;
  std::vector<bool> in_place_updates;  // By update: whether it overwrites its variable.
  bool commits_in_place = false;       // Whether any does.
  std::vector<Lookups> lookups;
  bool can_recompute = false;  // ScheduleOptions::recomputes is not set, and might save memory.
};

class Definition {
 public:
  struct Updated {
    int variable;      // Its index in `variables`.
    Dims dims;         // Those of its next value.
    bool same_on_all;  // See Replication::can_be_equal.
  };

  // An all_to_all. The master gives its symbol the most rows that one expert could get.
  struct Route {
    Symbol name;
    Dim per_row;  // How many rows are sent for each row of the batch.
  };

  // Throws Error for any mistake in the spec.
  explicit Definition(const FunctionSpec& spec, bool for_gpus = false);

  // An empty `outputs` stands for all. Without `optimize`, each op stays a step of its own.
  Compiled compile(std::span<const int> outputs, ScheduleOptions options, bool optimize) const;

  const Exprs& inputs() const { return inputs_; }
  // Those that it reads, then those that it only updates.
  const std::vector<Shared>& variables() const { return variables_; }
  std::span<const Shared> variables_read() const { return std::span(variables_).first(read_); }
  std::span<const std::size_t> sliced_variables() const { return sliced_; }  // As indices.
  // Whether FunctionSpec::minibatch lists this input or variable.
  bool is_minibatch(const Expr& source) const { return minibatch_.contains(&node_of(source)); }
  const std::vector<Updated>& updates() const { return updates_; }
  Replication& replication() { return replication_; }
  int output_count() const { return output_count_; }
  // Whether it has `update_if`. That value is then one more result, after the outputs.
  bool guarded() const { return guarded_; }
  int stages() const { return stages_; }
  const std::vector<Route>& routes() const { return routes_; }
  // Whether nothing in it can tell how the rows are split, so that a call may take the shared plan.
  bool ignores_split() const { return ignores_split_; }
  bool has_lookup_gradients() const { return has_lookup_gradients_; }
  // Whether its ranks do different work, and hold different variables.
  bool is_model_parallel() const { return stages_ > 1 || !routes_.empty(); }

 private:
  void find_sources(const Graph& written, const FunctionSpec& spec);
  void find_minibatch(const FunctionSpec& spec);
  void check_symbols(const Graph& graph, bool as_written) const;
  void find_placements(const Graph& graph, Compiled& compiled) const;

  Exprs inputs_;
  int output_count_;
  bool guarded_;
  bool for_gpus_;
  bool autocast_;
  bool ignores_split_ = true;
  bool has_lookup_gradients_ = false;
  int stages_ = 1;
  std::vector<Route> routes_;
  std::vector<Shared> variables_;
  std::size_t read_ = 0;
  std::vector<std::size_t> sliced_;
  std::set<const Node*> minibatch_;
  std::vector<Updated> updates_;
  Replication replication_;
  Graph graph_;  // Lowered. Its outputs are the function's, then `update_if`, then the updates.
};

// Whether each worker gets its own rows of this input or variable, rather than all of it.
inline bool is_sliced(const Expr& source) { return has_rows(source); }
// Describes an input or a variable for a message: "'x' (f32[rows, 3], made at mlp.cpp:12)".
std::string cite(const Expr& source);
// Throws Error unless `variable` was made by tutti::shared.
void require_variable(const Shared& variable);

}  // namespace tutti::detail
