// The interface of the MPI plugin (plugins/mpi.cpp): non-blocking messages between hosts. It keeps
// libtutti from linking MPI. Only `finish` waits.
#pragma once

#include <cstdint>
#include <memory>
#include <optional>

#include "core/plugin.hpp"

namespace tutti::detail {

inline constexpr Plugin mpi_plugin{"MPI", "libtutti_mpi.so", "MPI"};

// Each plane is its own MPI communicator, so a message on one never matches a receive on the other.
// The masters' exchanges use the control plane, and the data of commands uses the data plane.
enum class Plane : std::uint8_t { control, data };

// Messages with equal addresses are received in the order in which they were sent.
struct Address {
  static constexpr int any = -1;  // A wildcard for the host or the tag, in a probe.
  Plane plane;
  int host;
  int tag;
};

// Only one thread may use it at a time. A failure throws Error.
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
  virtual State test(Request request) = 0;   // A request that is no longer pending is freed.
  virtual void cancel(Request receive) = 0;  // Does nothing if its message has begun to arrive.
  // Describes a message that has arrived and that no receive has matched, if there is one.
  virtual std::optional<Envelope> probe(Address from) = 0;

  virtual void finish() = 0;  // Leaves MPI, and waits for all hosts to do the same.
  virtual void abort() = 0;   // Asks the launcher to end every host.
};

// The plugin exports one of these as `tutti_mpi_entry`.
struct MpiEntry {
  std::unique_ptr<Network> (*join)();  // Starts MPI, which a process can do only once.
};

}  // namespace tutti::detail
