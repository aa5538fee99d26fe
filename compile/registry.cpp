#include "compile/registry.hpp"

#include <deque>
#include <list>

#include "compile/graph/node.hpp"
#include "core/process.hpp"
#include "tutti/binding.hpp"

namespace tutti {

using namespace detail;

namespace {

// tables_mutex() guards all of it.
struct Registry {
  // The process that has forked its workers. A child of POSIX fork gets workers of its own, so it
  // may register again.
  int closed_by = 0;
  std::deque<KernelInfo> kernels;
  std::deque<TaskInfo> tasks;
  WeakRegistry<const Node> variables;
  std::uint64_t variables_made = 0;
  std::list<std::function<void(std::uint64_t)>> listeners;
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

std::vector<Shared> as_variables(const WeakRegistry<const Node>::Items& nodes) {
  std::vector<Shared> variables;
  for (const auto& node : nodes) Access::node(variables.emplace_back()) = node;
  return variables;
}

}  // namespace

Kernel kernel(std::string name, std::function<void(KernelCall&)> body, KernelGradient gradient) {
  const std::scoped_lock lock(tables_mutex());
  const auto id = static_cast<int>(registry().kernels.size());
  return add<Kernel>("kernel", &Registry::kernels,
                     KernelInfo{std::move(name), std::move(body), std::move(gradient), id});
}

Kernel binding::with_payload(const Kernel& base, std::string name, std::string payload,
                             KernelGradient gradient) {
  const std::scoped_lock lock(tables_mutex());
  const int body_id = kernel_info(Access::id(base)).body_id;
  Kernel kernel;
  Access::id(kernel) = static_cast<int>(registry().kernels.size());
  Access::payload(kernel) = std::make_shared<const std::string>(std::move(payload));
  registry().kernels.push_back({std::move(name), {}, std::move(gradient), body_id});
  return kernel;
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

VariableInfo::~VariableInfo() {
  const std::scoped_lock lock(tables_mutex());
  for (const auto& listener : registry().listeners) listener(id);
}

void register_variable(const Shared& variable) {
  const std::scoped_lock lock(tables_mutex());
  node_of(variable).variable->id = ++registry().variables_made;
  registry().variables.add(variable.name(), Access::node(variable));
}

std::vector<Shared> live_variables() {
  const std::scoped_lock lock(tables_mutex());
  return as_variables(registry().variables.all());
}

std::vector<Shared> live_variables_named(const std::string& name) {
  const std::scoped_lock lock(tables_mutex());
  return as_variables(registry().variables.named(name));
}

std::shared_ptr<void> on_variable_destroyed(std::function<void(std::uint64_t id)> listener) {
  const std::scoped_lock lock(tables_mutex());
  const auto entry = registry().listeners.insert(registry().listeners.end(), std::move(listener));
  return {&*entry, [entry](void* /*listener*/) {
            const std::scoped_lock unsubscribing(tables_mutex());
            registry().listeners.erase(entry);
          }};
}

}  // namespace detail
}  // namespace tutti
