// Team::view, which hands out a variable's own memory. While a view lives, its buffer is the one
// value of all the host's ranks whenever no operation is under way. An operation may put the value
// elsewhere, and `settle_views` then brings it back.
#include "master/variables/views.hpp"

#include <set>

#include "compile/definition.hpp"
#include "master/team_state.hpp"
#include "master/variables/transaction.hpp"

namespace tutti::detail {
namespace {

// The deleter of a view's data, by whose type a view is known.
struct KeepsBuffer {
  void operator()(void* /*data*/) { buffer.reset(); }
  std::shared_ptr<const DeviceBuffer> buffer;
};

// What one host has of a variable that has had a view.
struct Seen {
  std::string
      digest;  // It is empty if the host has dropped the variable, or the copies may differ.
  bool is_viewed = false;
  static auto fields(auto& s) { return std::tie(s.digest, s.is_viewed); }
};

}  // namespace

bool is_view(const Array& array) {
  return std::get_deleter<KeepsBuffer>(Access::data(array)) != nullptr;
}

void refuse_while_viewed(const StoredVariable& stored, const char* change) {
  if (stored.viewed.expired()) return;
  fail("cannot ", change, ' ', cite(stored.variable()),
       " while a view of it lives; first drop every array that Team::view gave for it");
}

void VariableStore::settle_views() noexcept {
  std::erase_if(viewed_, [&](const std::weak_ptr<const Node>& node) {
    Shared variable;
    Access::node(variable) = node.lock();
    StoredVariable* stored = Access::node(variable) ? find(variable) : nullptr;
    const auto buffer = stored != nullptr ? stored->viewed.lock() : nullptr;
    if (!buffer) return true;
    StoredVariable::Copy& copy = stored->copies.as_one();
    if (copy.value && copy.value.owner != buffer->owner) {
      copy_bytes(buffer->handle.bytes.data, copy.value.handle.bytes.data, buffer->size());
      copy.spare = std::exchange(copy.value, *buffer);
    }
    return false;
  });
}

// A view may end sooner on one host than on another, and may have been written just before. So a
// variable stays in `exposed_` until a check has found that no host has a view of it.
void VariableStore::agree_on_views() {
  if (exposed_.empty()) return;

  std::vector<Seen> own(exposed_.size());
  std::vector<Shared> variables(exposed_.size());
  for (std::size_t i = 0; i < own.size(); ++i) {
    Access::node(variables[i]) = exposed_[i].lock();
    if (!Access::node(variables[i])) continue;
    const StoredVariable& stored = entry(variables[i]);
    const Bytes value = stored.copies[runtime_.cluster().first_rank()].value.handle.bytes;
    if (stored.consistency.identical && stored.owners.empty())
      own[i] = {digest(value.data, value.size), !stored.viewed.expired()};
  }
  runtime_.cluster().agree([] { return "compares its views"; });
  const auto hosts = runtime_.cluster().gather(own);
  std::vector<std::weak_ptr<const Node>> still_exposed;
  for (std::size_t i = 0; i < own.size(); ++i) {
    std::set<std::string> digests;
    for (const std::vector<Seen>& seen : hosts) digests.insert(seen[i].digest);
    if (!digests.contains("") && digests.size() > 1) {
      fail("the hosts have written different values through their views of ", cite(variables[i]),
           "; write the same on all, or give it a value by broadcast");
    }
    if (std::ranges::any_of(hosts, [&](const auto& seen) { return seen[i].is_viewed; }))
      still_exposed.push_back(exposed_[i]);
  }
  exposed_ = std::move(still_exposed);
}

std::shared_ptr<const DeviceBuffer> VariableStore::pin(StoredVariable& stored) {
  const auto is_this = [&](const std::weak_ptr<const Node>& node) {
    return node.lock() == stored.node.lock();
  };
  if (runtime_.cluster().topology().hosts() > 1 && std::ranges::none_of(exposed_, is_this))
    exposed_.push_back(stored.node);
  auto buffer = stored.viewed.lock();
  if (buffer) return buffer;
  Transaction(runtime_).claim(stored, true);
  stored.viewed = buffer = std::make_shared<const DeviceBuffer>(stored.copies.as_one().value);
  viewed_.push_back(stored.node);
  return buffer;
}

}  // namespace tutti::detail

namespace tutti {

using namespace detail;

Array Team::view(const Shared& variable) {
  const TeamLock team(state());
  StoredVariable& stored = team.store().storage(variable);
  if (device() == DeviceKind::cuda)
    fail("cannot view ", cite(variable), ", which lies on a GPU; use get and broadcast");
  if (is_sliced(variable) || !stored.owners.empty())
    fail("cannot view ", cite(variable), ", which is spread over the workers; use get");
  if (size() > 1 && !stored.consistency.identical) {
    fail("cannot view ", cite(variable),
         ", since the workers' copies may differ; broadcast or all_reduce it first");
  }
  team.runtime().cluster().agree([&] { return cat("views '", variable.name(), '\''); });
  const Shape shape = stored.copy_for(team.runtime().cluster().first_rank()).shape;
  const auto buffer = team.store().pin(stored);
  return wrap(variable.dtype(), shape, {buffer->handle.bytes.data, KeepsBuffer{buffer}}, true);
}

}  // namespace tutti
