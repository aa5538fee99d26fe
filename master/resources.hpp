// What the master keeps on the ranks' behalf: buffers, staging memory and pinned pages.
#pragma once

#include <atomic>
#include <memory>
#include <optional>
#include <vector>

#include "master/scratch.hpp"
#include "shmem/topology.hpp"
#include "worker/command.hpp"

namespace tutti::detail {

// Numbers things that ranks hold, and remembers those that have ended until the ranks are told.
// Handles may die on any thread, so this has its own lock.
class Ledger : public std::enable_shared_from_this<Ledger> {
 public:
  // An id that the ranks forget some time after the last copy of its handle is gone.
  using Ticket = std::shared_ptr<const std::uint64_t>;
  Ticket issue();
  std::vector<std::uint64_t> ended();
  void told(std::size_t count);  // The first so many of `ended`.

 private:
  std::atomic<std::uint64_t> issued_ = 0;
  std::atomic<bool> any_ended_ = false;
  std::vector<std::uint64_t> ended_;  // Guarded by tables_mutex().
};

struct OwnedSlab {
  BufferHandle handle;
  Block block;            // On a host device.
  Ledger::Ticket ticket;  // On any other.

  explicit operator bool() const { return handle.id != 0; }
  std::size_t size() const { return handle.host.size; }
};

class Resources {
 public:
  Resources(bool on_cpu, Topology topology) : on_cpu_(on_cpu), topology_(topology) {}

  Ledger& ledger() { return *ledger_; }
  OwnedSlab allocate(int rank, std::size_t bytes);  // Only the size, for a rank on another host.

  // Shared memory that lasts until `end_turn`. `users` are the ranks, if any, whose GPUs copy to or
  // from it.
  std::byte* stage(std::size_t bytes, std::optional<Group> users = {});
  std::byte* stage_copy(const void* data, std::size_t bytes, std::optional<Group> users = {});
  // Asks `users` to page-lock a part of the block, if the device is a GPU.
  void pin(const Block& block, Bytes part, Group users);

  // Puts the pins and the ended ids into a command for all ranks, or for the master alone.
  void annotate(std::span<Command> commands);
  void all_have_read();  // What `annotate` last wrote.
  void end_turn() noexcept;

 private:
  struct Pinned {
    Block block;
    Bytes part;
    Group users;
    Ledger::Ticket ticket;
    bool wanted = true;  // By the command at hand.
  };

  bool on_cpu_;
  Topology topology_;
  std::shared_ptr<Ledger> ledger_ = std::make_shared<Ledger>();
  std::vector<Scratch> staging_;
  std::size_t staged_ = 0;
  std::vector<Pinned> pinned_;
  // Their pages may not go back to the system while a GPU still has them.
  std::vector<Block> unpinning_;
  std::size_t announced_ = 0;
};

}  // namespace tutti::detail
