// Moving variables' values between the master and the ranks' devices, many in one round trip.
#pragma once

#include <optional>

#include "master/selection.hpp"
#include "master/state.hpp"

namespace tutti::detail {

// New values for variables. Nothing changes until `commit`, and then all or nothing does.
class Writes {
 public:
  explicit Writes(TeamState& team) : team_(team), by_rank_(team.size) {}

  // These two write to a variable's holders. After `scatter` every rank is one. Across
  // hosts, `broadcast` takes host 0's value, and the others the value that each rank's host gives.
  void set(Stored& variable, int rank, const Array& value);
  void broadcast(Stored& variable, const Array& value);
  void scatter(Stored& variable, const Array& value, std::optional<Picked> rows);
  void scatter_shard(Stored& variable, const Array& shard, std::span<const std::int64_t> host_rows);
  void commit();

 private:
  struct Change {
    Stored* variable;
    int rank;
    Shape shape;
    OwnedSlab value;
    bool identical;
    bool spreads = false;
  };
  // Returns where the bytes must be put: in the buffer itself, or in `staged` or new staging
  // memory. Null for a rank on another host.
  std::byte* add(Stored& variable, int rank, DType dtype, Shape shape, bool identical,
                 std::byte* staged = nullptr);

  void add_rows(Stored& variable, int rank, const Array& value, const Picked& rows);

  TeamState& team_;
  std::vector<Change> changes_;
  std::vector<command::Transfer> by_rank_;
};

class Reads {
 public:
  explicit Reads(TeamState& team) : team_(team), by_rank_(team.size) {}

  // `to` is filled by the time that `finish` returns.
  void add(const Shared& variable, int rank, std::byte* to);
  void add(const BufferHandle& handle, int rank, std::byte* to);
  void finish();

 private:
  struct Staged {
    std::byte* to;
    Bytes from;
  };
  void read_here(const BufferHandle& handle, int rank, std::byte* to);

  TeamState& team_;
  std::vector<command::Transfer> by_rank_;
  std::vector<Staged> staged_;
  std::vector<std::string> subjects_;         // What the hosts must agree on.
  std::vector<std::span<std::byte>> merged_;  // What one host reads for all.
};

// Host 0's `value`, for a variable.
Array from_first_host(TeamState& team, const Stored& variable, const Array& value);
// The copy that stands for a rank's. Throws Error if its value was lost.
Stored::Copy& present(Stored& stored, const Shared& variable, int rank);
// Throws Error unless the variable can hold such a value.
void check_fits(const Shared& variable, DType dtype, const Shape& shape);
// Gives a copy a spare buffer of this size, and of its own.
BufferHandle spare_of(TeamState& team, Stored& stored, int rank, std::size_t bytes);
// Gives all the copies one and the same. Only on a host device.
BufferHandle shared_spare_of(TeamState& team, Stored& stored, std::size_t bytes);

}  // namespace tutti::detail
