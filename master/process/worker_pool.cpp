#include "master/process/worker_pool.hpp"

#include "core/process.hpp"
#include "master/process/diagnostics.hpp"
#include "master/scope_exit.hpp"
#include "worker/user_code.hpp"

namespace tutti::detail {
namespace {

using namespace std::chrono_literals;

ControlBlock& make_control_block(Block& memory, const Cluster& cluster) {
  const DeviceAssignment& assignment = cluster.assignment();
  const SpinPolicy spin_policy =
      SpinPolicy::for_team(assignment.workers_on_cores, assignment.cores);
  memory = Arena::instance().allocate(ControlBlock::bytes_for(cluster.local_size()));
  return ControlBlock::create(memory.get(), cluster.local_size(), spin_policy,
                              cluster.proxy_queues());
}

Failure error_on(int rank, std::string_view message) {
  return {Failure::Kind::error, rank, cat("rank ", rank, ": ", message)};
}

Failure cancellation() {
  return {Failure::Kind::cancelled, 0, "the call was cancelled, and changed nothing"};
}

}  // namespace

WorkerPool::WorkerPool(const ForkOptions& options, std::shared_ptr<Supervisor> supervisor,
                       Cluster& cluster, const DeviceMemory& memory)
    : cluster_(cluster),
      asynchronous_(memory.traits.asynchronous),
      control_(make_control_block(control_memory_, cluster)),
      processes_(std::move(supervisor), control_),
      watchdog_(control_, cluster, options.timeout, asynchronous_),
      mailbox_(control_, 0,
               [this](Clock::duration waited) {
                 if (watchdog_.check_deaths(processes_.supervisor())) return;
                 mailbox_.notice_cancel();
                 watchdog_.check_stalls(waited);
               }),
      master_(std::in_place, mailbox_),
      open_commands_(control_.size()),
      messages_(control_.size()),
      posted_(control_.size()),
      journals_(Arena::instance().allocate(control_.size() * sizeof(Journal))) {
  const DeviceAssignment& assignment = cluster.assignment();
  for (int rank = 0; rank < control_.size(); ++rank) {
    auto& open = open_commands_[rank].as<command::Open>();
    open = {assignment.device,  0,  assignment.use_nccl, options.deterministic,
            options.allow_tf32, {}, assignment.libraries};
    memory.complete(open, rank);
    if (!assignment.home_cores.empty()) control_[rank].home_core = assignment.home_cores[rank];
  }
  const std::scoped_lock lock(cluster);
  proxy_ = cluster.start_proxy(control_);
  control_[0].pid.store(process_id());
  try {
    start(processes_.ended());
  } catch (...) {
    processes_.stop_all(0s);
    throw;
  }
}

WorkerPool::~WorkerPool() {
  bool told = control_.lost() < 0 && processes_.supervisor().alive();
  try {
    if (told) post(std::vector<Command>(1), control_.size());  // A command is Stop by default.
  } catch (const std::exception&) {                            // There is no memory even for that.
    told = false;
  }
  master_.reset();
  processes_.stop_all(told ? 1s : 0s);
}

void WorkerPool::start(const std::vector<int>& local_ranks) {
  cluster_.allow_time_to_start();
  for (const int rank : local_ranks) processes_.spawn(rank, cluster_.stall_warning());
  cluster_.agree([] { return "starts its workers"; });
  watchdog_.starting = local_ranks;
  run(open_commands_, nullptr, control_.size());
}

std::vector<int> WorkerPool::pids() const {
  std::vector<int> pids;
  for (const RankState& rank_state : control_.rank_states()) pids.push_back(rank_state.pid.load());
  return pids;
}

void WorkerPool::require_whole() {
  if (loss_) raise(*loss_);
  // Other hosts must hear of a new loss too, which they do at the end of the next command.
  if (control_.lost() >= 0 && cluster_.sees_all_ranks()) raise(handle_loss());
}

void WorkerPool::post(std::span<const Command> commands, int ranks) {
  for (int rank = 1; rank < ranks; ++rank) {
    if (rank > 1 && rank >= std::ssize(commands)) {
      posted_[rank] = posted_[rank - 1];
      continue;
    }
    writer_.clear();
    writer_(commands[std::min<std::size_t>(rank, commands.size() - 1)]);
    const std::string& bytes = writer_.bytes();
    auto* message = reinterpret_cast<char*>(messages_[rank].reserve(round_up(bytes.size(), 1024)));
    posted_[rank] = {message, bytes.copy(message, bytes.size())};
  }
  mailbox_.post(std::span(posted_).first(ranks));
}

void WorkerPool::run(std::span<const Command> commands, const CancelToken* cancel, int ranks) {
  require_whole();
  const auto failure = cluster_.settle(run_here(commands, cancel, ranks));
  if (!failure) return;
  // This host's ranks may all have succeeded, but either every GPU abandons its collectives or none
  // may. A rank whose device is open does that when it is told to open it again.
  if (!cluster_.sees_all_ranks() && asynchronous_ && failure->kind != Failure::Kind::lost) {
    post(open_commands_, control_.size());
    master_->execute(open_commands_[0]);
    mailbox_.collect();
  }
  raise(*failure);
}

std::optional<Failure> WorkerPool::run_here(std::span<const Command> commands,
                                            const CancelToken* cancel, int ranks) {
  try {
    post(commands, ranks);
  } catch (const std::exception& error) {
    cluster_.end_job_if_awaited(error.what());  // The other hosts have begun the command.
    throw;
  }
  cluster_.begin_command(mailbox_.command());
  mailbox_.watch_cancel(cancel);
  master_->execute(commands[0]);
  mailbox_.collect();
  const bool cancelled = mailbox_.stop_watching_cancel();
  cluster_.end_command();
  watchdog_.starting.clear();
  if (control_.lost() >= 0) return handle_loss();
  return cancelled ? cancellation() : first_error(ranks);
}

std::optional<Failure> WorkerPool::first_error(int ranks) {
  for (int rank = 0; rank < ranks; ++rank) {
    if (control_[rank].failed)
      return error_on(control_.first_rank() + rank, control_[rank].error.data());
  }
  return std::nullopt;
}

void WorkerPool::commit(std::span<Command> commands, int ranks) {
  auto* const journals = static_cast<Journal*>(journals_.get());
  for (int rank = 0; rank < ranks; ++rank)
    journals[rank].progress.store(0, std::memory_order_relaxed);
  const auto set_journals = [&](Journal* to) {
    for (Command& command : commands) command.as<command::Call>().journals = to;
  };
  const ScopeExit restore([&] { set_journals(nullptr); });
  set_journals(journals);
  try {
    post(commands, ranks);
    master_->execute(commands[0]);
    if (!mailbox_.collect()) roll_forward(commands, ranks);
    if (const auto failure = first_error(ranks)) raise(*failure);
  } catch (const std::exception& error) {
    cluster_.end_job_if_awaited(error.what());  // The other hosts have gone on.
    throw;
  }
}

// Waits until each worker has done its share of a commit or is dead, and finishes for the dead.
void WorkerPool::roll_forward(std::span<const Command> commands, int ranks) {
  if (!watchdog_.stall.empty()) processes_.kill(control_.lost());
  processes_.stop_command();
  for (int rank = 1; rank < ranks && !asynchronous_; ++rank) {
    if (processes_.finishes_before_death(rank)) continue;
    Command rest;
    rest.action = commands[std::min<std::size_t>(rank, commands.size() - 1)].action;
    rest.as<command::Call>().dead_rank = rank;
    master_->execute_alone(rest);
  }
}

void WorkerPool::run_on_master(const Command& command, const CancelToken* cancel) {
  std::optional<Failure> failure;
  mailbox_.begin_alone();
  mailbox_.watch_cancel(cancel);
  try {
    if (cluster_.is_here(0)) master_->execute_alone(command);
  } catch (...) {
    failure = error_on(0, current_exception_message());
  }
  if (mailbox_.stop_watching_cancel()) failure = cancellation();
  if (const auto settled = cluster_.settle(failure)) raise(*settled);
}

void WorkerPool::raise(const Failure& failure) {
  if (failure.kind == Failure::Kind::cancelled) throw Cancelled(failure.message);
  if (failure.kind == Failure::Kind::error) throw WorkerError(failure.rank, failure.message);
  loss_ = failure;
  if (failure.kind == Failure::Kind::lost) throw WorkerDied(failure);
  throw WorkerLost(failure.rank, failure.message);
}

// Brings the other workers to rest, and describes what became of the lost one.
Failure WorkerPool::handle_loss() {
  const int local_rank = control_.lost();
  const RankState& lost = control_[local_rank];
  std::string what = std::exchange(watchdog_.stall, "");
  const bool stalled = !what.empty();
  if (stalled) processes_.kill(local_rank);
  const bool supervised = processes_.supervisor().alive();
  processes_.stop_command();
  if (stalled) {
    processes_.await_teardowns();  // The caller may rely on its having been killed.
  } else {
    what = supervised ? describe_end(lost) : "died with the supervisor process, as did all workers";
  }
  if (processes_.supervisor().was_cut_off())
    what += ", since the program has closed tutti's descriptors";
  const int rank = control_.first_rank() + local_rank;
  return {Failure::Kind::lost, rank,
          cat("rank ", rank, " (pid ", lost.pid.load(), cluster_.on_this_host(), ") ", what),
          stalled ? "" : describe_frames(lost)};
}

void WorkerPool::restart(const std::function<void(std::span<const int>)>& replacing) {
  const bool has_workers = control_.size() > 1;
  // A worker that was killed just now may show as lost only while the others are being replaced.
  for (int attempts_left = 3; true; --attempts_left) {
    if (has_workers && !processes_.supervisor().alive()) control_.report_loss(1);
    if (control_.lost() >= 0) processes_.stop_command();
    if (has_workers) processes_.await_teardowns();
    cluster_.agree([] { return "restarts its team"; });
    if (!cluster_.can_spawn_workers(processes_.supervisor().alive()))
      raise({Failure::Kind::restart_failed, loss_ ? loss_->rank : 0, Supervisor::lost_under_mpi});
    loss_.reset();
    control_.clear_loss();
    const std::vector<int> local_ranks = processes_.ended();
    std::vector<int> ranks = local_ranks;
    for (int& rank : ranks) rank += control_.first_rank();
    replacing(cluster_.concatenate(std::move(ranks)));
    try {
      processes_.replace_dead_supervisor();
      return start(local_ranks);
    } catch (const WorkerLost&) {
      if (attempts_left == 1) throw;
    } catch (const Error& error) {  // A rank without a device, or without a process, is no use.
      const int first = local_ranks.empty() ? 0 : local_ranks[0];
      for (const int useless : local_ranks) processes_.kill(useless);
      control_.report_loss(first);
      raise({Failure::Kind::restart_failed, control_.first_rank() + first,
             cat("the restart failed: ", error.what())});
    }
  }
}

}  // namespace tutti::detail
