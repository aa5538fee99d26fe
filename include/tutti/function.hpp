// Functions are compiled graphs that a team runs. Describe one with a FunctionSpec, compile it with
// Team::function, and call it on arrays. docs/calls.md says what a call means.
#pragma once

#include <cstdint>
#include <functional>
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

// One result of a function.
struct Output {
  // The result is what one device would compute from the whole batch. If it still has `rows`, the
  // workers' rows are gathered in order.
  Output(Expr expr) : value(std::move(expr)) {}
  // Each micro-batch computes `expr` from its own rows, and `op` reduces those values.
  Output(Expr expr, Reduce op) : value(std::move(expr)), reduce(op) {}

  Expr value;
  std::optional<Reduce> reduce;
};

// A variable's next value. All of a call's updates read the old values, and take effect together.
struct Update {
  Shared variable;
  Expr value;
  // With `team`, the value is what one device would compute from the whole batch. With `worker`,
  // each worker updates its own copy as if it were alone with its rows.
  Scope scope = Scope::team;
};

// Puts `replacement` wherever the graph has `placeholder`. Their types must be equal.
struct Given {
  Expr placeholder;
  Expr replacement;
};

// How a function computes its f32 matmuls, convolutions and attention. With `bf16` they take their
// operands rounded to that, and accumulate in f32. All else stays f32. See docs/precision.md.
enum class Precision { f32, bf16 };

// What Team::function compiles.
struct FunctionSpec {
  std::string name{};             // Messages and the prompt use this name.
  std::vector<Expr> inputs{};     // Values of tutti::input, in the order of the arguments.
  std::vector<Output> outputs{};  // A call returns its results in this order.
  std::vector<Update> updates{};  // Each variable may have at most one.
  std::vector<Given> givens{};    // These apply to all of the above.
  // An optional bool scalar. If the master finds it false, no variable changes on any worker.
  Expr update_if{};
  // Whether the function also updates the statistics of the layers that it trains through, such as
  // batch norm's running mean.
  bool default_updates = true;
  // The sliced inputs, or variables, that are the batch already, such as fresh noise. `batch` and
  // `local_batch` do not pick from these, and each must have as many rows as those pick.
  std::vector<Expr> minibatch{};
  Precision precision = Precision::f32;
};

// The rows from `begin` up to, but not including, `end`.
struct Range {
  std::int64_t begin, end;
};

// A choice of rows, in the order given. No index may be negative. Indices may repeat, unless the
// call updates the rows that they choose.
class Selection {
 public:
  Selection() = default;  // Chooses every row.
  Selection(Range range) : rows_(range) {}
  Selection(std::vector<std::int64_t> indices) : rows_(std::move(indices)) {}
  Selection(const Array& indices);  // The array has one axis, and any integer dtype.

 private:
  friend struct detail::Access;
  std::variant<std::monostate, Range, std::vector<std::int64_t>> rows_;
};

// The options of one call.
struct CallOptions {
  // Chooses rows of the sliced inputs and variables, by their numbers in the whole. They are then
  // split over the workers. An update of such a variable changes only these rows.
  Selection batch{};
  // Chooses from each worker's own rows of sliced variables: one selection for all, or one each.
  // `batch` then chooses only from the inputs.
  std::vector<Selection> local_batch{};
  // Each worker runs its rows in this many micro-batches, one after another.
  int slices = 1;
  // If this is not empty, the call returns only these outputs, in this order. Updates still run.
  std::vector<int> outputs{};
  // Cancelling this token ends the call early, and it then throws Cancelled.
  std::optional<CancelToken> cancel{};
  // Each host gives only its own rows of the sliced inputs, however many, and its `batch` chooses
  // of those. The call is that on all of them, joined in the order of the hosts.
  bool own_rows = false;
  // What this function will be given in the team's next call. GPUs copy its rows while this call
  // computes, so those must not change until then. Only sliced inputs from `Team::data` are copied
  // ahead. It is a hint: the next call may take anything else.
  struct Next {
    Selection batch{};
    std::vector<Array> inputs{};  // By position. If there are none, they are this call's.
  };
  std::optional<Next> next{};
  // Runs once the outputs are known. If it throws, so does the call, and no variable has changed.
  // It must not use the team.
  std::function<void()> before_updates{};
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
  explicit Arguments(std::vector<Argument> arguments) : list_(std::move(arguments)) {}

 private:
  friend struct detail::Access;
  std::vector<Argument> list_;
};

// A handle to a function that Team::function has compiled. It stays valid when its team is moved,
// and throws Error once the team is gone.
class Function {
 public:
  // Runs the function on the team, and returns its outputs. If it throws, no variable has changed.
  std::vector<Array> operator()(const Arguments& inputs = {},
                                const CallOptions& options = {}) const;
  // Runs it as one device would: the master works alone, on all the rows. Updates reach every
  // worker, except that those of Scope::worker change only the master's copy.
  std::vector<Array> solo(const Arguments& inputs = {}, const CallOptions& options = {}) const;

  // The number of calls that have succeeded. Random ops are keyed by it, so a program that resumes
  // from a checkpoint should save and restore it.
  std::uint64_t finished_calls() const;
  void set_finished_calls(std::uint64_t count) const;

 private:
  friend struct detail::Access;
  std::shared_ptr<detail::Callable> callable_;
};

}  // namespace tutti
#pragma GCC visibility pop
