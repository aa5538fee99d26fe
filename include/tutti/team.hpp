// The team: the master, which is this program and rank 0, and its workers. Under mpirun or srun it
// spans the launched processes, its hosts, which must all make the same calls. See docs/hosts.md.
#pragma once

#include <chrono>
#include <cstdint>
#include <initializer_list>
#include <memory>
#include <optional>
#include <string>
#include <string_view>
#include <vector>

#include "tutti/function.hpp"
#include "tutti/kernel.hpp"

namespace tutti::detail {
class TeamState;
}

#pragma GCC visibility push(default)
namespace tutti {

// `reference` runs unoptimised graphs in plain loops: slow, and meant for checking results.
enum class DeviceKind { automatic, cpu, cuda, reference };
// `stack` adds a first axis, with one entry a worker. `concat` joins along the first axis.
enum class Join { stack, concat };

// What kind of team to start.
struct ForkOptions {
  int workers = 0;  // on this host, the master included; 0: one per GPU, else per physical core
  DeviceKind device = DeviceKind::automatic;  // CUDA if there is a usable GPU, else the CPU
  std::uint64_t seed = 0;                     // of the random ops
  std::optional<std::chrono::milliseconds> timeout{};  // longest wait for a worker or a host
  bool deterministic = false;  // on GPUs, the same bits on every run; the CPU always gives them
  bool allow_tf32 = false;     // on GPUs, faster f32 products, with errors near 1e-3
  bool compress_gradients = false;     // between hosts, they travel in 16 bits
  std::optional<std::string> trace{};  // a timeline's file, or "" for none; unset: TUTTI_TRACE
  bool profile = false;  // print where the time went when the team ends, as TUTTI_PROFILE=1 does
};

// A Team is move-only, and its destructor stops the workers. Calls from several threads take turns.
// An overload for a list of variables makes one round trip, and changes all of them or none.
class Team {
 public:
  Team(Team&& other) noexcept;
  Team& operator=(Team&& other) noexcept;
  ~Team();

  int size() const;               // the workers of all hosts, the master included
  int host() const;               // the number of this host, from 0
  int hosts() const;              // 1, unless a launcher started several
  std::vector<int> pids() const;  // the process ids of this host's workers, by rank
  DeviceKind device() const;      // what `automatic` chose

  // Checks and compiles a function. Throws Error for one that cannot give the one-device answer.
  Function function(FunctionSpec spec);
  // Sends all functions to the workers now, and not at their first calls. May be called again.
  void distribute();

  // Arrays in shared memory, which calls read in place. They may be filled and reused.
  Array data(const Array& value);        // a copy
  Array data(DType dtype, Shape shape);  // zeros
  template <class T>
  Array data(Shape shape) {
    return data(dtype_of<T>(), std::move(shape));
  }

  // Returns the whole value: the master's copy or, for a sliced variable, all the rows in order.
  Array get(Shared variable);
  std::vector<Array> get(const std::vector<Shared>& variables);
  // The variable's own memory, to read and write between calls. Its address stays while it lives.
  Array view(const Shared& variable);
  // Reads or replaces one worker's value.
  Array get(Shared variable, int rank);
  std::vector<Array> get(const std::vector<Shared>& variables, int rank);
  void set(Shared variable, const Array& value, int rank);
  void set(const std::vector<Shared>& variables, const std::vector<Array>& values, int rank);
  // The shape of each worker's copy. It is [0] on a worker that has no copy, because the variable
  // belongs to another worker's stage or expert.
  std::vector<Shape> shapes(Shared variable);
  std::vector<std::vector<Shape>> shapes(const std::vector<Shared>& variables);

  // Gives every worker the master's copy, or `value`.
  void broadcast(Shared variable);
  void broadcast(const std::vector<Shared>& variables);
  void broadcast(Shared variable, const Array& value);
  void broadcast(const std::vector<Shared>& variables, const std::vector<Array>& values);
  // Splits the chosen rows over the workers, in order; the first workers take the spare ones.
  void scatter(Shared variable, const Array& value, Selection batch = {});
  void scatter(const std::vector<Shared>& variables, const std::vector<Array>& values,
               Selection batch = {});
  // Like `scatter`, but each host gives only the rows for its own workers, as many as it likes.
  void scatter_shard(Shared variable, const Array& shard);
  // Returns all the workers' values in one array.
  Array gather(Shared variable, Join join = Join::stack);
  std::vector<Array> gather(const std::vector<Shared>& variables, Join join = Join::stack);
  // Gives every worker all the values, joined along the first axis.
  void all_gather(Shared variable);
  void all_gather(const std::vector<Shared>& variables);
  // Worker i sends its next counts[i][j] rows to worker j. By default it shares them out evenly.
  void all_to_all(const Shared& variable,
                  const std::vector<std::vector<std::int64_t>>& counts = {});
  // Reduces the workers' values, with equal weights, into the master's copy or into every copy.
  Array reduce(Shared variable, Reduce op = Reduce::avg);
  std::vector<Array> reduce(const std::vector<Shared>& variables, Reduce op = Reduce::avg);
  void all_reduce(Shared variable, Reduce op = Reduce::avg);
  void all_reduce(const std::vector<Shared>& variables, Reduce op = Reduce::avg);

  // Runs a task once on every worker, and returns its results by rank.
  std::vector<std::string> run(Task task, std::string_view argument = {});

  // Every host gives some bytes, and gets those of all hosts.
  std::vector<std::string> from_each_host(std::string_view own);
  // How many bytes this process has sent to other hosts so far, not counting NCCL's.
  std::uint64_t bytes_sent() const;

  // After WorkerLost: replaces the lost workers, and keeps functions, data and variables.
  void restart();

 private:
  friend struct detail::Access;
  Team() = default;
  detail::TeamState& state() const;

  std::shared_ptr<detail::TeamState> state_;
};

// Starts a team. Call it early, and always qualified: POSIX has a `fork` too.
Team fork(ForkOptions options = {});

}  // namespace tutti
#pragma GCC visibility pop
