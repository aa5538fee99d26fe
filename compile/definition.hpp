// A function as the compiler holds it: checked and lowered once, then scheduled for each way in
// which it is called.
#pragma once

#include <optional>
#include <set>
#include <span>

#include "compile/schedule/scheduler.hpp"
#include "tutti/function.hpp"

namespace tutti::detail {

// What a call must satisfy, for one choice of outputs. The origins are for the messages.
struct Requirements {
  struct Check {
    Assumption assumption;
    Origin origin;
    std::string operands;
  };
  struct Combined {
    Symbol name;
    Origin origin;
  };

  std::vector<Check> checks;
  std::vector<Combined> combined;   // Names that must have one value on all workers.
  std::optional<Origin> some_rows;  // The batch may not be empty.
  std::optional<Origin> one_slice;
  std::optional<Origin> distinct_copies;  // With nothing sliced, it counts every worker's once.
};

struct Compiled {
  struct Result {
    Type type;
    bool from_all_ranks;  // Else the master alone writes it.
  };

  Requirements requirements;
  std::vector<Schedule> schedules;  // By rank, or one for all.
  std::vector<Result> results;
  // As Definition::variables: where each must be held. Nothing for one that is not used.
  std::vector<std::optional<Placement>> placements;
  std::vector<bool> sharded_updates;  // By update: each rank writes its part of one value for all.
};

class Definition {
 public:
  struct Updated {
    int variable;  // Its place in `variables`.
    Dims dims;
    // Every worker computes the same value, provided that their copies of `own_reads` are the same,
    // and their values of `own_extents`.
    bool same_on_all;
    std::vector<int> own_reads;
    std::set<Symbol> own_extents{};
  };

  struct Route {
    Symbol name;
    Dim per_row;  // How many rows a place can get for each of the batch.
  };

  explicit Definition(const FunctionSpec& spec);

  // Without `optimize`, ops stay as they were written.
  Compiled compile(std::span<const int> outputs, ScheduleOptions options, bool optimize) const;

  const Exprs& inputs() const { return inputs_; }
  // Those that it reads come first.
  const std::vector<Shared>& variables() const { return variables_; }
  std::span<const Shared> variables_read() const { return std::span(variables_).first(read_); }
  const std::vector<Updated>& updates() const { return updates_; }
  int output_count() const {
    return static_cast<int>(graph_.size() - updates_.size()) - (guarded_ ? 1 : 0);
  }
  // If so, there is one more result than was asked for: whether the updates are to apply.
  bool guarded() const { return guarded_; }
  int stages() const { return stages_; }
  const std::vector<Route>& routes() const { return routes_; }
  // Whether its ranks do different work, and hold different variables.
  bool is_model_parallel() const { return stages_ > 1 || !routes_.empty(); }

 private:
  void find_sources(const Exprs& order);
  void check_names(const Exprs& order, bool written_by_user) const;
  PlacedGraph place_on(const Graph& graph, Mesh team, Compiled& compiled) const;

  Exprs inputs_;
  bool guarded_;
  int stages_ = 1;
  std::vector<Route> routes_;
  std::vector<Shared> variables_;
  std::size_t read_ = 0;
  std::vector<Updated> updates_;
  Graph graph_;
};

inline bool is_sliced(const Expr& source) { return has_rows(source); }
// "'x' (f32[rows, 3], made at mlp.cpp:12)", for an input or a variable.
std::string cite(const Expr& source);
// Throws Error unless `variable` is one.
void require_variable(const Shared& variable);

}  // namespace tutti::detail
