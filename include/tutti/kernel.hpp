// Your own C++ on the workers. Register it before the first tutti::fork: workers see the program
// as it was then.
#pragma once

#include <cstdint>
#include <functional>
#include <source_location>
#include <string>
#include <string_view>
#include <vector>

#include "tutti/expr.hpp"

#pragma GCC visibility push(default)
namespace tutti {

// One run of a kernel, on one micro-batch. The arrays are valid until the body returns.
class KernelCall {
 public:
  const Array& input(int index) const;                   // this micro-batch of it
  Array& output(int index);                              // starts as zeros
  int rank() const { return rank_; }                     // of the worker that runs it
  std::int64_t first_row() const { return first_row_; }  // its position in the whole batch

 private:
  friend struct detail::Access;
  std::vector<Array> inputs_;
  std::vector<Array> outputs_;
  int rank_ = 0;
  std::int64_t first_row_ = 0;
};

// An op whose body is C++. One that takes `rows` and returns `rows` must work row by row.
class Kernel {
 public:
  // Applies it, with one result of this type.
  Expr operator()(std::vector<Expr> inputs, Type result,
                  std::source_location where = std::source_location::current()) const;
  // The same with any number of results.
  std::vector<Expr> apply(std::vector<Expr> inputs, std::vector<Type> results,
                          std::source_location where = std::source_location::current()) const;

 private:
  friend struct detail::Access;
  int id_ = -1;
};

// A kernel's gradient, as graph. Returns one expression for each input, empty for "none".
using KernelGradient = std::function<std::vector<Expr>(const std::vector<Expr>& inputs,
                                                       const std::vector<Expr>& outputs,
                                                       const std::vector<Expr>& output_gradients)>;

// Registers a kernel. Without a `gradient`, grad refuses to pass through it.
Kernel kernel(std::string name, std::function<void(KernelCall&)> body,
              KernelGradient gradient = {});

// What a task sees of the worker that runs it.
class Worker {
 public:
  virtual int rank() const = 0;       // from 0, the master
  virtual int team_size() const = 0;  // over all hosts
  // A copy of this worker's value of the variable with that name.
  virtual Array get(std::string_view variable) const = 0;
  // Takes effect for the team only if the task succeeds on every worker.
  virtual void set(std::string_view variable, const Array& value) = 0;

 protected:
  ~Worker() = default;
};

// Code that runs once on every worker, outside any graph: bytes in, bytes out. See Team::run.
class Task {
 protected:  // Clang would take a private field for unused.
  friend struct detail::Access;
  int id_ = -1;
};

// Registers a task.
Task task(std::string name, std::function<std::string(Worker&, std::string_view)> body);

}  // namespace tutti
#pragma GCC visibility pop
