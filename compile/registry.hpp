// The process-wide tables of what a program has declared: its kernels, tasks and variables. Graphs
// and commands name a kernel or task by its index here. Tasks and the prompt find variables here.
#pragma once

#include <cstdint>
#include <functional>
#include <memory>
#include <string>
#include <unordered_map>
#include <variant>
#include <vector>

#include "ir/distribution.hpp"
#include "tutti/kernel.hpp"

namespace tutti::detail {

struct KernelInfo {
  std::string name;
  std::function<void(KernelCall&)> body;
  KernelGradient gradient;
  // The kernel whose body runs: this one, or the base of binding::with_payload. Workers know only
  // the kernels that have a body of their own.
  int body_id = 0;
};
struct TaskInfo {
  std::string name;
  std::function<std::string(Worker&, std::string_view)> body;
};

// Workers are forked from an image that has the same tables, so an id names the same code there.
const KernelInfo& kernel_info(int id);
const TaskInfo& task_info(int id);
// Refuses any later kernel or task of this process, because its workers would not have it.
void close_registry();

// Lists named objects without keeping them alive. It has no lock of its own.
template <class T>
class WeakRegistry {
 public:
  using Items = std::vector<std::shared_ptr<T>>;

  // Takes amortized constant time: dead entries are swept only when the list would have to grow.
  void add(const std::string& name, const std::shared_ptr<T>& item) {
    if (all_.size() == all_.capacity()) {
      all_.reserve(2 * sweep(all_));
      for (auto entry = by_name_.begin(); entry != by_name_.end();)
        entry = sweep(entry->second) == 0 ? by_name_.erase(entry) : std::next(entry);
    }
    all_.push_back(item);
    by_name_[name].push_back(item);
  }
  // These two return the living objects, oldest first.
  Items all() { return lock(all_); }
  Items named(const std::string& name) {
    const auto found = by_name_.find(name);
    return found != by_name_.end() ? lock(found->second) : Items();
  }

 private:
  using List = std::vector<std::weak_ptr<T>>;
  static std::size_t sweep(List& list) {
    std::erase_if(list, [](const auto& item) { return item.expired(); });
    return list.size();
  }
  static Items lock(List& list) {
    Items items;
    items.reserve(sweep(list));
    for (const auto& weak : list) {
      if (auto item = weak.lock()) items.push_back(std::move(item));
    }
    return items;
  }

  List all_;
  std::unordered_map<std::string, List> by_name_;
};

// A value that takes no memory until a team draws it.
struct Recipe {
  Shape shape;
  Distribution distribution{};
  static auto fields(auto& s) { return std::tie(s.shape, s.distribution); }
};

// The part of a variable that does not depend on any team. Its graph node owns it. The values are
// in each team's VariableStore, under `id`.
struct VariableInfo {
  ~VariableInfo();  // Calls the listeners of `on_variable_destroyed`.

  std::variant<Recipe, Array> initial;  // The first value. It stays, for any later team.
  // If set, both variables are sliced. Until this one is first written, it is zeros with the shapes
  // that the other has at the time. So an optimizer's state fits a parameter that is scattered
  // later.
  Shared shaped_like;
  bool is_optimizer_state = false;
  const char* branch = "";  // That of the module which made it. See Origin.
  std::uint64_t id = 0;     // Set by `register_variable`. It rises from 1, and is never used again.
};

// Like tutti::shared. It opens no LocationScope, and `initial` must fit the type.
Shared make_variable(std::string name, Type type, std::variant<Recipe, Array> initial);
void register_variable(const Shared& variable);
// These two return variables that the program still has a handle to, oldest first.
std::vector<Shared> live_variables();
std::vector<Shared> live_variables_named(const std::string& name);

// Until the returned subscription is destroyed, `listener` gets the id of each variable whose last
// handle goes. It runs on the thread that dropped the handle, with tables_mutex() held.
std::shared_ptr<void> on_variable_destroyed(std::function<void(std::uint64_t id)> listener);

}  // namespace tutti::detail
