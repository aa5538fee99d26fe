// What stands behind a Function. `Callable::call` takes a call through these steps:
//
//   1. check and split   binding.hpp        the arguments are checked, and the rows divided
//   2. compile           executable.hpp     or, nearly always, found in the cache
//                        plan_choice.hpp    and the replicated or the shared plan is chosen
//   3. place             relocation.hpp     variables move to the ranks that need them,
//                        batch_buffers.hpp  and so do the batch's rows of sliced ones
//   4. build commands    commands.hpp       one for each rank; updates get buffers in a Transaction
//   5. run               runtime.hpp        every rank, the master too, carries out its command
//   6. commit            transaction.hpp    if all have succeeded, the updates take effect;
//                        worker/run/commit  large ones are computed only now, in place
//
// `Callable::execute` is steps 1 to 5.
#pragma once

#include <map>
#include <memory>

#include "master/call/commands.hpp"
#include "master/call/next_batch.hpp"
#include "master/team_state.hpp"

namespace tutti::detail {

// A dry run is a call that changes no variable and does not count as finished. The prompt's
// `check`, `nan` and `time` are built on it.
struct DryRun {
  bool solo = false;
  bool as_written = false;  // No op is fused or moved, so each step is one of the user's.
  bool times = false;       // The logs get each step's time.
  bool finds_nans = false;  // The logs get the steps that made NaNs or infinities.
  bool reads_updates = false;
};

struct DryRunResult {
  std::vector<Array> outputs;
  // What each variable would become, by rank. Of a sliced one, these are the batch's rows.
  std::vector<std::map<int, Array>> updates;
  std::vector<Log> logs;  // By rank.
};

// A member that needs the team locks it, unless it is given the lock.
class Callable : public std::enable_shared_from_this<Callable> {
 public:
  Callable(std::shared_ptr<TeamState> team, const FunctionSpec& spec);

  std::vector<Array> call(const Arguments& arguments, const CallOptions& options, bool solo);
  DryRunResult dry_run(const Arguments& arguments, const CallOptions& options, const DryRun& how);

  const FunctionSpec& spec() const { return spec_; }  // It includes the default updates.
  const Definition& definition() const { return definition_; }
  std::vector<Schedule> schedules(bool several_slices);  // By rank, or one for all.
  // Makes the next call draw the same random numbers as the next call of `other` would.
  void draw_as(const Callable& other);
  // Returns the count of finished calls, and replaces it if one is given.
  std::uint64_t exchange_finished_calls(std::optional<std::uint64_t> count);

  // Makes this one of its team's functions. `ordinal` goes into the key of its random numbers.
  void join_team(const TeamLock& team, std::uint32_t ordinal);
  // Gives its variables storage, and adds to each rank's load the schedule of a call without
  // options.
  void prepare(const TeamLock& team, std::span<command::Load> loads);

 private:
  struct Request {
    const Arguments& arguments;
    const CallOptions& options;
    bool solo;
    bool as_written = false;
    bool keeps_variables = false;  // All new values go to spare buffers, where they can be read.
    bool only_allocates = false;   // It ends before anything runs, to see if the call would fit.
  };
  struct Outcome {
    std::vector<Array> outputs;
    Transaction updates;  // The ranks have written those that are not made in place.
    bool updates_wanted;  // The value of `update_if`.
    const Compiled& compiled;
    Sharing sharing;
  };

  template <class Body>
  auto with_request(const Arguments& arguments, const CallOptions& options, bool solo, Body body);
  Outcome execute(const TeamLock& team, const Request& request);
  // These two are in fitting.cpp.
  void allocate_workspaces(const TeamLock& team, const Request& request, CallBuilder& commands,
                           Sharing sharing);
  std::string advice_on_memory(const TeamLock& team, Request request);
  Outcome execute_checking_nans(const TeamLock& team, Request request);
  std::vector<std::map<int, Array>> read_updates(Runtime& runtime, bool with_sliced) const;
  void commit(const TeamLock& team, const Request& request, Outcome& outcome);
  void commit_in_place(Runtime& runtime, const Outcome& outcome);
  BatchBuffers::Call batch_call(Runtime& runtime, const CallOptions& options) const;

  void find_storage(VariableStore& store);
  Mesh mesh(bool solo) const;
  bool reads_equal_values() const;
  bool can_shard_updates(Runtime& runtime) const;
  Sharing choose_plan(Runtime& runtime, Executable& executable, const Request& request);
  Strategy strategy_for(Runtime& runtime, bool several_slices, bool solo = false,
                        bool as_written = false) const;
  Executable& executable(Runtime& runtime, const Request& request);
  Executable& plain_executable(Runtime& runtime, bool several_slices = false);
  void place_variables(VariableStore& store, const Executable& executable, bool solo) const;
  std::string fingerprint(const Executable& executable, bool solo, Sharing sharing) const;

  std::shared_ptr<TeamState> team_;
  FunctionSpec spec_;
  Definition definition_;
  std::uint32_t ordinal_ = 0;
  std::uint64_t finished_calls_ = 0;
  std::uint64_t calls_profiled_ = 0;
  // As BoundVariables. The definition holds the variables, so this stays valid while the team
  // lives.
  std::vector<StoredVariable*> stored_;
  ExecutableCache executables_;
  Binding binding_;
  BatchBuffers batch_buffers_;
  NextBatch next_batch_;
};

}  // namespace tutti::detail
