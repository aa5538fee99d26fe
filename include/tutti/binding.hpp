// What a binding to another language needs beyond the rest of the API. A C++ program needs none of
// it, so tutti.hpp leaves it out. The Python package, in python/, shows all of it in use.
#pragma once

#include <cstdint>
#include <functional>
#include <string>
#include <utility>
#include <vector>

#include "tutti/kernel.hpp"

#pragma GCC visibility push(default)
namespace tutti::binding {

// Workers are normally forks of the program, which is unsafe once it has started CUDA or other
// threads. After this call they descend from a helper process instead, which tutti starts by
// running `command` with some more arguments. The helper must register the same kernels and tasks
// as this process, in the same order, and then pass those arguments to `run_helper`.
void start_helpers_by(std::vector<std::string> command);
// An interpreter has to know when a worker begins and ends.
struct WorkerHooks {
  std::function<int()> fork;     // Takes the place of POSIX's.
  std::function<void()> finish;  // Runs in a worker whose team has ended, and has about a second.
};
[[noreturn]] void run_helper(const std::vector<std::string>& arguments, const WorkerHooks& hooks);

// Returns a kernel that runs the body of `base`, with `payload` as KernelCall::payload. Unlike
// tutti::kernel, this may be called after the first tutti::fork.
Kernel with_payload(const Kernel& base, std::string name, std::string payload,
                    KernelGradient gradient = {});

// A line of the user's program.
struct SourceLine {
  std::string file;
  int number = 0;
  std::string branch{};  // The part of a model that it builds, such as "blocks.0.fc1", if any.
};
// Makes errors, the profile and the NaN hunt cite the line that `find` returns when an op is
// called, and not the binding's C++. Call this once, before any op.
void cite_lines_by(std::function<SourceLine()> find);

// Returns a key that only copies of one Expr have in common, for as long as one of them lives.
std::pair<std::uintptr_t, int> identity(const Expr& expr);

}  // namespace tutti::binding
#pragma GCC visibility pop
