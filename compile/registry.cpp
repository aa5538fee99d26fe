#include "compile/registry.hpp"

#include <deque>

#include "compile/graph/node.hpp"
#include "core/process.hpp"

namespace tutti {

using namespace detail;

namespace {

struct Registry {
  int closed_by = 0;  // A child of POSIX fork gets its own workers, so it may register again.
  std::deque<KernelInfo> kernels;
  std::deque<TaskInfo> tasks;
  std::vector<std::weak_ptr<const Node>> variables;
};

Registry& registry() {
  static auto* const instance = new Registry;
  return *instance;
}

template <class Handle, class Info>
Handle add(const char* kind, std::deque<Info> Registry::* table, Info info) {
  const std::scoped_lock lock(tables_mutex());
  if (!info.body) fail("the ", kind, " '", info.name, "' has no body");
  if (registry().closed_by == process_id()) {
    fail("the ", kind, " '", info.name, "' comes too late: workers see the program as it was at ",
         "the first tutti::fork, so register every kernel and task before that");
  }
  Handle handle;
  Access::id(handle) = static_cast<int>((registry().*table).size());
  (registry().*table).push_back(std::move(info));
  return handle;
}

template <class Info>
const Info& find(const char* kind, std::deque<Info> Registry::* table, int id) {
  const std::scoped_lock lock(tables_mutex());
  if (id < 0) refuse("this ", kind, " is empty; make it with tutti::", kind);
  return (registry().*table).at(id);
}

}  // namespace

Kernel kernel(std::string name, std::function<void(KernelCall&)> body, KernelGradient gradient) {
  return add<Kernel>("kernel", &Registry::kernels,
                     KernelInfo{std::move(name), std::move(body), std::move(gradient)});
}

Task task(std::string name, std::function<std::string(Worker&, std::string_view)> body) {
  return add<Task>("task", &Registry::tasks, TaskInfo{std::move(name), std::move(body)});
}

namespace detail {

const KernelInfo& kernel_info(int id) { return find("kernel", &Registry::kernels, id); }

const TaskInfo& task_info(int id) { return find("task", &Registry::tasks, id); }

void close_registry() {
  const std::scoped_lock lock(tables_mutex());
  registry().closed_by = process_id();
}

void register_variable(const Shared& variable) {
  const std::scoped_lock lock(tables_mutex());
  auto& variables = registry().variables;
  if (variables.size() == variables.capacity()) {
    std::erase_if(variables, [](const auto& node) { return node.expired(); });
    variables.reserve(2 * variables.size());
  }
  variables.push_back(Access::node(variable));
}

std::vector<Shared> live_variables() {
  const std::scoped_lock lock(tables_mutex());
  std::vector<Shared> live;
  for (const auto& weak : registry().variables) {
    if (auto node = weak.lock()) Access::node(live.emplace_back()) = std::move(node);
  }
  return live;
}

}  // namespace detail
}  // namespace tutti
