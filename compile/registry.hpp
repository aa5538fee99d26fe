// What a program has declared: its kernels, tasks and variables.
#pragma once

#include <functional>
#include <map>
#include <memory>
#include <string>

#include "tutti/kernel.hpp"

namespace tutti::detail {

struct KernelInfo {
  std::string name;
  std::function<void(KernelCall&)> body;
  KernelGradient gradient;
};
struct TaskInfo {
  std::string name;
  std::function<std::string(Worker&, std::string_view)> body;
};

// Workers are forked from an image that has the same tables, so a number names the same code there.
const KernelInfo& kernel_info(int id);
const TaskInfo& task_info(int id);
// From now on this process may register no more.
void close_registry();

struct VariableInfo {
  // Zeros, such as an optimizer's state, are not kept, but made when they are needed.
  std::function<Array()> initial;
  // Each team's storage for it, which so goes with the last handle. Guarded by tables_mutex().
  std::map<const void*, std::shared_ptr<void>> storage;
};

void register_variable(const Shared& variable);
std::vector<Shared> live_variables();  // Oldest first.

}  // namespace tutti::detail
