#include "master/resources.hpp"

#include <algorithm>
#include <map>

#include "core/process.hpp"
#include "core/storage.hpp"

namespace tutti::detail {
namespace {

constexpr std::size_t idle_pins_per_rank = 32;
constexpr std::size_t most_kept_staging = std::size_t{256} << 20;

}  // namespace

Ledger::Ticket Ledger::issue() {
  const auto end = [weak = weak_from_this()](const std::uint64_t* id) {
    const std::unique_ptr<const std::uint64_t> owned(id);
    const std::scoped_lock lock(tables_mutex());
    if (const auto ledger = weak.lock()) {
      ledger->ended_.push_back(*id);
      ledger->any_ended_.store(true);
    }
  };
  return {new std::uint64_t(++issued_), end};
}

std::vector<std::uint64_t> Ledger::ended() {
  if (!any_ended_.load()) return {};
  const std::scoped_lock lock(tables_mutex());
  return ended_;
}

void Ledger::told(std::size_t count) {
  if (count == 0) return;
  const std::scoped_lock lock(tables_mutex());
  ended_.erase(ended_.begin(), ended_.begin() + static_cast<std::ptrdiff_t>(count));
  any_ended_.store(!ended_.empty());
}

OwnedSlab Resources::allocate(int rank, std::size_t bytes) {
  if (!topology_.is_here(rank)) return {{1, {nullptr, bytes}}, nullptr, nullptr};
  if (on_cpu_) {
    Block block = Arena::instance().allocate(bytes);
    return {{1, {static_cast<std::byte*>(block.get()), bytes}}, block, nullptr};  // Any id will do.
  }
  Ledger::Ticket ticket = ledger_->issue();
  return {{*ticket, {nullptr, bytes}}, nullptr, ticket};
}

std::byte* Resources::stage(std::size_t bytes, std::optional<Group> users) {
  if (staged_ == staging_.size()) staging_.emplace_back();
  Scratch& scratch = staging_[staged_++];
  std::byte* data = scratch.reserve(bytes);
  if (users) pin(scratch.block(), {data, scratch.size()}, *users);
  return data;
}

std::byte* Resources::stage_copy(const void* data, std::size_t bytes, std::optional<Group> users) {
  std::byte* copy = stage(bytes, users);
  copy_bytes(copy, data, bytes);
  return copy;
}

// A small block shares its pages with others, and the driver copies it quickly as it is.
void Resources::pin(const Block& block, Bytes part, Group users) {
  if (on_cpu_ || part.size == 0 || Arena::pages_of(block).empty()) return;
  const auto found = std::ranges::find_if(pinned_, [&](const Pinned& entry) {
    return entry.part.data == part.data && entry.part.size == part.size && entry.users == users;
  });
  if (found != pinned_.end()) {
    found->wanted = true;
  } else {
    pinned_.push_back({block, part, users, ledger_->issue()});
  }
}

void Resources::annotate(std::span<Command> commands) {
  // Ranks forget before they pin, so a block may be let go and taken up again in one command.
  const std::size_t most_idle_pins = idle_pins_per_rank * topology_.ranks_on(topology_.host);
  std::size_t idle = std::ranges::count(pinned_, false, &Pinned::wanted);
  // A block that only its pins still own has been dropped by the program.
  const auto owner_of_expert = [](const Pinned& entry) {
    return Arena::pages_of(entry.block).data();
  };
  std::map<const void*, long> other_owners;
  for (const Pinned& entry : std::span(pinned_).first(idle > 0 ? pinned_.size() : 0))
    --other_owners.try_emplace(owner_of_expert(entry), entry.block.use_count()).first->second;
  std::erase_if(pinned_, [&](const Pinned& entry) {
    if (entry.wanted || (other_owners[owner_of_expert(entry)] > 0 && idle <= most_idle_pins))
      return false;
    --idle;
    unpinning_.push_back(entry.block);
    return true;
  });
  const std::vector<std::uint64_t> ended = ledger_->ended();
  announced_ = ended.size();
  for (int rank = topology_.starts[topology_.host]; Command & command : commands) {
    command.forget = ended;
    command.pin.clear();
    for (const Pinned& entry : pinned_) {
      if (entry.wanted && entry.users.contains(rank))
        command.pin.push_back({*entry.ticket, entry.part});
    }
    ++rank;
  }
}

void Resources::all_have_read() {
  ledger_->told(announced_);
  unpinning_.clear();
}

void Resources::end_turn() noexcept {
  for (Pinned& entry : pinned_) entry.wanted = false;
  std::size_t kept = 0;
  for (Scratch& scratch : std::span(staging_).first(std::exchange(staged_, 0))) {
    kept += scratch.size();
    if (kept > most_kept_staging) scratch = Scratch();
  }
}

}  // namespace tutti::detail
