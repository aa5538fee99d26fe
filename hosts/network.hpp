// What libtutti asks of its MPI plugin: messages between hosts. Nothing here waits, but `finish`.
#pragma once

#include <cstdint>
#include <memory>
#include <optional>

#include "core/plugin.hpp"

namespace tutti::detail {

inline constexpr Plugin mpi_plugin{"MPI", "libtutti_mpi.so", "MPI"};

// Messages on one line never meet those on the other.
enum class Line : std::uint8_t { control, data };

// Messages with equal addresses match in order.
struct Address {
  static constexpr int any = -1;  // Host or tag, in a probe.
  Line line;
  int host;
  int tag;
};

// For one thread at a time. A failure throws Error.
class Network {
 public:
  using Request = std::int64_t;
  enum class State : std::uint8_t { pending, done, cancelled };
  struct Envelope {
    Address from;
    int bytes;
  };

  virtual ~Network() = default;
  virtual int host() const = 0;
  virtual int hosts() const = 0;
  virtual int largest_tag() const = 0;

  virtual Request send(Address to, const void* data, int bytes) = 0;
  virtual Request receive(Address from, void* data, int bytes) = 0;
  virtual State test(Request request) = 0;   // A request is gone once it is not pending.
  virtual void cancel(Request receive) = 0;  // Does nothing if its message has begun to arrive.
  virtual std::optional<Envelope> probe(Address from) = 0;  // A message that no receive matches.

  virtual void finish() = 0;  // Waits for all hosts to do the same.
  virtual void abort() = 0;   // Asks the launcher to end them all.
};

// Exported by the plugin as `tutti_mpi_entry`.
struct MpiEntry {
  std::unique_ptr<Network> (*join)();  // Once in a process's life.
};

}  // namespace tutti::detail
