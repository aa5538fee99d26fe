// Functions: compiled graphs that a team runs. docs/calls.md says what a call means.
#pragma once

#include <cstdint>
#include <initializer_list>
#include <memory>
#include <optional>
#include <string>
#include <variant>
#include <vector>

#include "tutti/cancel.hpp"
#include "tutti/expr.hpp"

namespace tutti::detail {
class Callable;
}

#pragma GCC visibility push(default)
namespace tutti {

// Name no reduction, and an output or update is what one device would compute from the whole batch.
struct Output {
  Output(Expr expr) : value(std::move(expr)) {}  // gathered if it still has `rows`
  Output(Expr expr, Reduce op) : value(std::move(expr)), reduce(op) {}  // per micro-batch

  Expr value;
  std::optional<Reduce> reduce;
};

// A variable's next value. All of a call's updates read the old values, and take effect together.
struct Update {
  Shared variable;
  Expr value;
  Scope scope = Scope::team;  // `worker`: as if each worker were one device with only its own rows
};

// Puts `replacement` wherever the graph has `placeholder`. Their types must be equal.
struct Given {
  Expr placeholder;
  Expr replacement;
};

// What Team::function compiles.
struct FunctionSpec {
  std::string name{};             // for messages and the prompt
  std::vector<Expr> inputs{};     // made by tutti::input, in the order of a call's arguments
  std::vector<Output> outputs{};  // in the order of its results
  std::vector<Update> updates{};  // at most one for each variable
  std::vector<Given> givens{};    // applied to all of the above
  Expr update_if{};  // a bool scalar; where the master finds it false, no worker's variables change
  // Whether it also updates the statistics of the layers that it trains through, such as batch
  // norm.
  bool default_updates = true;
};

// The rows from `begin` up to, but without, `end`.
struct Range {
  std::int64_t begin, end;
};

// Some rows, in order. Indices may repeat; none may be negative.
class Selection {
 public:
  Selection() = default;  // every row
  Selection(Range range) : rows_(range) {}
  Selection(std::vector<std::int64_t> indices) : rows_(std::move(indices)) {}
  Selection(const Array& indices);  // one axis, of any integer dtype

 private:
  friend struct detail::Access;
  std::variant<std::monostate, Range, std::vector<std::int64_t>> rows_;
};

// How one call runs.
struct CallOptions {
  Selection batch{};                     // rows of the inputs, chosen before they are split
  std::vector<Selection> local_batch{};  // rows of sliced variables: one for all, or one each
  int slices = 1;                        // run each worker's share in this many micro-batches
  std::vector<int> outputs{};            // only these, in order (empty: all); updates still run
  std::optional<CancelToken> cancel{};   // ends the call early, with Cancelled
};

// An array, or a number for a scalar input, converted to that input's dtype: `f({xs, 0.1})`.
class Argument {
 public:
  Argument(Array value) : value_(std::move(value)) {}
  template <class T>
    requires std::is_arithmetic_v<T>
  Argument(T number) : value_(detail::Number(number)) {}

 private:
  friend struct detail::Access;
  std::variant<detail::Number, Array> value_;
};

// One argument for each input, in the order of FunctionSpec::inputs.
class Arguments {
 public:
  Arguments() = default;
  Arguments(std::initializer_list<Argument> arguments) : list_(arguments) {}
  Arguments(const std::vector<Array>& arrays) : list_(arrays.begin(), arrays.end()) {}

 private:
  friend struct detail::Access;
  std::vector<Argument> list_;
};

// Made by Team::function. Stays valid when its team is moved; throws once the team is gone.
class Function {
 public:
  // Runs it on the team, and returns its outputs. If it throws, no variable has changed.
  std::vector<Array> operator()(const Arguments& inputs = {},
                                const CallOptions& options = {}) const;
  // The same call as one device makes it: the master alone, with all the rows. Updates reach every
  // worker, but those of Scope::worker, which are the master's own.
  std::vector<Array> solo(const Arguments& inputs = {}, const CallOptions& options = {}) const;

  // How many calls have succeeded. Random ops draw by it, so a checkpoint saves and restores it.
  std::uint64_t finished_calls() const;
  void set_finished_calls(std::uint64_t count) const;

 private:
  friend struct detail::Access;
  std::shared_ptr<detail::Callable> callable_;
};

}  // namespace tutti
#pragma GCC visibility pop
