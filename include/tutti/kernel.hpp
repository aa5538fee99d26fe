// Runs your own C++ on the workers: a kernel is an op in a graph, and a task runs outside any
// graph. Register both before the first tutti::fork, because workers see the program as it was
// then.
#pragma once

#include <cstdint>
#include <functional>
#include <memory>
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
  const Array& input(int index) const;                   // Has only this micro-batch's rows.
  Array& output(int index);                              // Starts as zeros.
  int rank() const { return rank_; }                     // The rank that runs the body.
  std::int64_t first_row() const { return first_row_; }  // Its position in the whole batch.
  std::string_view payload() const { return payload_; }  // See binding::with_payload.

 private:
  friend struct detail::Access;
  std::vector<Array> inputs_;
  std::vector<Array> outputs_;
  int rank_ = 0;
  std::int64_t first_row_ = 0;
  std::string_view payload_;
};

// An op whose body is C++. One that takes `rows` and returns `rows` must work row by row.
class Kernel {
 public:
  // Applies the kernel to `inputs`, giving one result of this type.
  Expr operator()(std::vector<Expr> inputs, Type result,
                  std::source_location where = std::source_location::current()) const;
  // Applies the kernel, giving any number of results.
  std::vector<Expr> apply(std::vector<Expr> inputs, std::vector<Type> results,
                          std::source_location where = std::source_location::current()) const;

 private:
  friend struct detail::Access;
  int id_ = -1;
  std::shared_ptr<const std::string> payload_;
};

// Builds a kernel's gradient out of ops. It returns one expression for each input, which is empty
// if that input has no gradient.
using KernelGradient = std::function<std::vector<Expr>(const std::vector<Expr>& inputs,
                                                       const std::vector<Expr>& outputs,
                                                       const std::vector<Expr>& output_gradients)>;

// Registers a kernel. Without a `gradient`, grad refuses to pass through it.
Kernel kernel(std::string name, std::function<void(KernelCall&)> body,
              KernelGradient gradient = {});

// What a task sees of the worker that runs it.
class Worker {
 public:
  virtual int rank() const = 0;       // The master is rank 0.
  virtual int team_size() const = 0;  // Counts the workers of all hosts.
  // Returns a copy of this worker's value of the variable with that name.
  virtual Array get(std::string_view variable) const = 0;
  // Sets this worker's value. That takes effect only if the task succeeds on every worker.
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
