// Expressions: what to compute. Building one computes nothing; Team::function compiles it.
#pragma once

#include <array>
#include <concepts>
#include <cstdint>
#include <initializer_list>
#include <iosfwd>
#include <memory>
#include <optional>
#include <source_location>
#include <string>
#include <string_view>
#include <vector>

#include "tutti/array.hpp"

#pragma GCC visibility push(default)
namespace tutti {

// The extent of one axis: a number, a name that is bound anew at each call, or an expression of
// those.
class Dim {
 public:
  constexpr Dim(std::int64_t extent) : factor_(extent) {}
  explicit Dim(std::string_view name);  // equal names are one extent within a call

  std::optional<std::int64_t> fixed() const;  // the number, if no name is involved

  friend Dim operator*(Dim a, Dim b);
  friend bool operator==(const Dim&, const Dim&) = default;

 private:
  friend struct detail::Access;
  std::int64_t factor_;
  std::array<std::uint32_t, 6> names_{};
};
Dim operator*(Dim a, Dim b);  // as in `rows * 28`
Dim operator+(Dim a, Dim b);
Dim operator-(Dim a, Dim b);
Dim operator-(Dim a);
Dim operator/(Dim a, Dim b);  // rounds down

// The axis that is split over workers. An input or shared variable whose first Dim is `rows` is
// sliced; any other reaches every worker whole.
extern constinit const Dim rows;

// What is known of a value before any call.
struct Type {
  DType dtype;
  std::vector<Dim> dims;
};

// A value in a graph. Immutable and cheap to copy.
class Expr {
 public:
  Expr() = default;                      // empty; using it is an Error
  DType dtype() const;                   // of each element
  const std::vector<Dim>& dims() const;  // one for each axis

 private:
  friend struct detail::Access;
  std::shared_ptr<const detail::Node> node_;
  int index_ = 0;
};

// A variable that lives on the workers' devices. Each team has storage of its own for it.
class Shared : public Expr {
 public:
  const std::string& name() const;  // for messages, tasks and checkpoints
};

// What ops take: an expression and the caller's line, for error messages.
struct Arg {
  Arg(const Expr& expr, std::source_location where = std::source_location::current())
      : value(expr), location(where) {}

  Expr value;
  std::source_location location;
};

// The same, or a number, which takes the dtype of the other operand (f32 if both are numbers).
class Operand {
 public:
  Operand(const Expr& expr, std::source_location where = std::source_location::current())
      : value_(expr), location_(where) {}
  Operand(const Arg& arg) : value_(arg.value), location_(arg.location) {}
  template <class T>
    requires std::is_arithmetic_v<T>
  Operand(T number, std::source_location where = std::source_location::current())
      : number_(detail::Number(number)), location_(where) {}

 private:
  friend struct detail::Access;
  Expr value_;
  std::optional<detail::Number> number_;
  std::source_location location_;
};

// An axis, negative from the end. Only integers convert, so `max(x, 0.5)` does not compile.
struct Axis {
  Axis(std::integral auto position) : index(static_cast<std::int64_t>(position)) {}

  std::int64_t index;
};

// One axis or several: `sum(x, 0)`, `sum(x, {0, 2})`.
struct Axes {
  Axes(std::integral auto axis) : list{Axis(axis)} {}
  Axes(Axis axis) : list{axis} {}
  Axes(std::initializer_list<Axis> axes) : list(axes) {}
  template <std::integral T>
  Axes(const std::vector<T>& axes) : list(axes.begin(), axes.end()) {}

  std::vector<Axis> list;
};

// A placeholder for an argument of a function.
Expr input(std::string name, Type type,
           std::source_location where = std::source_location::current());
template <class T>
Expr input(std::string name, std::vector<Dim> dims,
           std::source_location where = std::source_location::current()) {
  return input(std::move(name), Type{dtype_of<T>(), std::move(dims)}, where);
}

// A variable, which starts as a copy of `initial`. Only an axis that `dims` names may change its
// length later.
Shared shared(std::string name, const Array& initial,
              std::source_location where = std::source_location::current());
Shared shared(std::string name, const Array& initial, std::vector<Dim> dims,
              std::source_location where = std::source_location::current());
// A copy of the array, as part of the graph.
Expr constant(const Array& value, std::source_location where = std::source_location::current());

// Gradients of a floating-point scalar. Zeros for a value that `scalar` does not depend on.
Expr grad(Arg scalar, const Expr& with_respect_to);
std::vector<Expr> grad(Arg scalar, std::initializer_list<Expr> with_respect_to);
std::vector<Expr> grad(Arg scalar, const std::vector<Expr>& with_respect_to);
std::vector<Expr> grad(Arg scalar, const std::vector<Shared>& with_respect_to);

// Across pieces, a piece being one slice of one worker's rows. `avg` weights each piece by its
// rows. `gather` joins them in batch order. `none` keeps the master's own value.
enum class Reduce { avg, sum, prod, max, min, gather, none };
// Whose rows: the whole batch, or only this worker's share.
enum class Scope { team, worker };

// `piece`, computed from each piece alone, then reduced; the result is usable inside the function.
// A value that has `rows` is gathered as one device would compute it, unless it is `per_piece`.
Expr combine(Arg piece, Reduce op, Scope scope = Scope::team);
// What `serial` would be on one device that had the whole batch: every step that contracts `rows`
// gets its own combine. What lies under an explicit combine is left as it is.
Expr global(Arg serial);
// The opposite: `piece` as each piece computes it from its own rows, as if there were no others.
Expr per_piece(Arg piece);

// The arithmetic in the products, convolutions and recurrences behind these values, at 2 for each
// multiply-add. `rows` and other names count as 1.
double flops(const std::vector<Expr>& values);

// As messages show them.
std::ostream& operator<<(std::ostream& out, const Dim& dim);
std::ostream& operator<<(std::ostream& out, const Type& type);
std::ostream& operator<<(std::ostream& out, Reduce op);
std::ostream& operator<<(std::ostream& out, const Expr& expr);  // its graph, one op a line

}  // namespace tutti
#pragma GCC visibility pop
