// The one way in which variables change. A Transaction collects new values, for any variables and
// ranks, in buffers that nothing reads yet. `commit` then makes all of them take effect. If
// anything throws first, or the transaction is just destroyed, no variable has changed.
//
// A new value comes from one of three sources:
// - the master's memory (`set`, `broadcast`, `scatter`), which `commit` sends in one round trip;
// - other ranks' copies (`copy`, `send`), which `commit` sends likewise;
// - a command that the caller runs before `commit`, such as a call or a collective (`reserve`).
// Until `commit`, all steps see the variables as they were. The one exception is `claim`.
#pragma once

#include <optional>

#include "compile/registry.hpp"
#include "master/row_selection.hpp"
#include "master/variables/store.hpp"

namespace tutti::detail {

class Transaction {
 public:
  // `variables` is only a hint, of how many will get new values.
  explicit Transaction(Runtime& runtime, std::size_t variables = 0);

  // Replaces the copy that stands for a rank's own, with the value that the rank's host gives.
  void set(StoredVariable& variable, int rank, const Array& value);
  // Gives every owner host 0's value.
  void broadcast(StoredVariable& variable, const Array& value);
  // The same by host 0's recipe. Each host draws the value itself, on all its ranks.
  void draw(StoredVariable& variable, const Recipe& recipe);
  // These two divide rows among all ranks, so that every rank becomes an owner. In the second each
  // host gives only its own ranks' rows, and `host_rows` says how many each has.
  void scatter(StoredVariable& variable, const Array& value, std::optional<RowSelection> rows = {});
  void scatter_shard(StoredVariable& variable, const Array& shard,
                     std::span<const std::int64_t> host_rows);

  // Gives the rank `to` the copy that stands for that of the rank `from`.
  void copy(StoredVariable& variable, int from, int to);
  // Has `commit` copy a range of one rank's buffer into a buffer reserved on another.
  struct Endpoint {
    int rank;
    BufferHandle handle;
    std::size_t offset = 0;
  };
  void send(const Endpoint& from, const Endpoint& to, std::size_t bytes);

  // Returns the buffer into which the caller's command must write a rank's new value.
  BufferHandle reserve(StoredVariable& variable, int rank, DType dtype,
                       std::span<const std::int64_t> shape);
  // The same with one buffer for all the ranks of a host, which must compute in CPU memory. It
  // takes no time for each rank if the copies are equal.
  BufferHandle reserve_shared(StoredVariable& variable, DType dtype,
                              std::span<const std::int64_t> shape);
  // The same for a command that changes only some rows of the rank's value. It must first copy the
  // `outdated` rows from the present value. After one such change those are just the rows that it
  // changed, so a series of them takes no time in proportion to the whole value.
  struct Patch {
    BufferHandle buffer;
    std::vector<Share> outdated;
  };
  Patch reserve_rows(StoredVariable& variable, int rank, std::vector<Share> changed);
  // Prepares for a command that overwrites the variable's present value, and is run just before
  // `commit`. The ranks of a host then have one buffer between them, or else each has its own. This
  // changes no value, but it may change the buffers, so it must precede any use of their handles.
  void claim(StoredVariable& variable, bool one_for_all);
  // Returns a buffer that the rank may overwrite, and that does not become its value.
  BufferHandle spare(StoredVariable& variable, int rank, std::size_t bytes);

  // Says how the copies will relate. A caller of `reserve` must; the other steps know. If there are
  // new `owners`, every other rank gives up its copy.
  void declare(StoredVariable& variable, Consistency consistency,
               std::optional<Owners> owners = {});

  // `purpose` describes the sends, if there are any, in the hosts' fingerprint.
  void commit(std::string_view purpose = "moves variables between ranks");

 private:
  static constexpr int every_rank = -1;
  struct NewValue {
    StoredVariable* variable;
    int rank;                    // Or `every_rank`.
    std::optional<Shape> shape;  // It may be left out if it stays as it is.
    DeviceBuffer buffer{};       // It is empty if the value is written to the copy's spare.
    std::optional<std::vector<Share>> changed_rows{};  // It is set by `reserve_rows`.
  };
  struct Declaration {
    StoredVariable* variable;
    Consistency consistency;
    std::optional<Owners> owners;
  };

  // Adds a value from the master. Its `contents` are null if the rank is on another host.
  DeviceMemory::Upload upload(StoredVariable& variable, int rank, DType dtype, const Shape& shape,
                              Group readers);
  // Adds one value for all the owners. Returns the place for its contents, if this host has one.
  std::byte* upload_to_owners(StoredVariable& variable, DType dtype, const Shape& shape);
  void upload_rows(StoredVariable& variable, int rank, const Array& value,
                   const RowSelection& rows);
  BufferHandle spare_of(StoredVariable::Copy& copy, int rank, std::size_t bytes);
  void swap_in_spare(StoredVariable& variable, int rank, std::span<const std::int64_t> shape);
  void apply() noexcept;

  Runtime& runtime_;
  std::vector<NewValue> values_;
  std::vector<Declaration> declarations_;
  std::vector<DeviceBuffer> dropped_;  // No variable has them now, but a command may name them.
  std::optional<TransferBatch> uploads_;
  std::vector<command::SendRecv> sends_;  // By rank, or empty if there are none.
};

}  // namespace tutti::detail
