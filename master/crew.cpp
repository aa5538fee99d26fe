#include "master/crew.hpp"

#include <algorithm>
#include <numeric>
#include <thread>

#include "core/process.hpp"
#include "master/loss.hpp"

namespace tutti::detail {
namespace {

using namespace std::chrono_literals;

// After a loss, the others leave the command at their next step. One that has a GPU must then abort
// its collectives, which is worth waiting for: killing it would lose its variables.
constexpr auto time_to_notice = 300ms;
constexpr auto time_to_drain = 5s;
constexpr auto time_to_tear_down = 60s;
constexpr std::size_t gpu_staging_bytes = std::size_t{4} << 20;

ControlBlock& make_control(Block& memory, const Hosts& hosts) {
  const int rank_states = hosts.topology().ranks_on(hosts.topology().host);
  const Patience patience = Patience::for_team(hosts.allotment().crowd, hosts.allotment().cores);
  memory = Arena::instance().allocate(ControlBlock::bytes_for(rank_states));
  return ControlBlock::create(memory.get(), rank_states, patience, hosts.proxy_queues());
}

Failure error_on(int rank, std::string_view message) {
  return {Failure::Kind::error, rank, cat("rank ", rank, ": ", message)};
}

Failure cancellation() {
  return {Failure::Kind::cancelled, 0, "the call was cancelled, and changed nothing"};
}

// Polls, since the supervisor may not touch the control block after it has marked the last seat as
// ended.
template <class Done>
bool wait_until(Clock::duration limit, Done done) {
  Clock::duration waited{};
  for (Clock::duration pause = 20us; !done(); pause = std::min<Clock::duration>(2 * pause, 5ms)) {
    if (waited >= limit) return false;
    std::this_thread::sleep_for(pause);
    waited += pause;  // Not the clock, which runs on while the job is suspended.
  }
  return true;
}

}  // namespace

// The order matters: the GPUs are counted and the supervisor is forked before MPI starts.
Crew::Crew(const ForkOptions& options) : Crew(options, make_offer(options)) {}

Crew::Crew(const ForkOptions& options, Offer offer)
    : options_(options),
      supervisor_(Supervisor::current()),
      hosts_(options, std::move(offer)),
      control_(make_control(control_memory_, hosts_)),
      mailbox_(control_, 0, [this](Clock::duration waited) { watch(waited); }),
      master_(std::in_place, mailbox_),
      messages_(rank_states()),
      posted_(rank_states()) {
  const std::scoped_lock lock(hosts_);
  hosts_.attach(control_);
  control_[0].pid.store(process_id());
  for (int rank = 0; rank < rank_states() && !on_cpu(); ++rank)
    gpu_staging_.push_back(Arena::instance().allocate(gpu_staging_bytes));
  std::vector<int> ranks(rank_states() - 1);
  std::iota(ranks.begin(), ranks.end(), 1);
  for (const int rank : ranks) control_[rank].ended.store(true);  // Until it has a process.
  try {
    start(ranks);
  } catch (...) {
    stop_workers(0s, true);
    throw;
  }
}

Crew::~Crew() {
  bool told = control_.lost() < 0 && supervisor_->alive();
  try {
    if (told) post(std::vector<Command>(rank_states()));  // A command is Stop by default.
  } catch (const std::exception&) {                       // There is no memory even for that.
    told = false;
  }
  master_.reset();
  stop_workers(told ? 1s : 0s, true);
}

void Crew::start(std::span<const int> ranks) {
  hosts_.allow_time_to_start();
  for (const int rank : ranks) {
    control_[rank].vacate();
    supervisor_->send({Request::Kind::spawn, rank, &control_, hosts_.stall_warning()});
  }
  hosts_.agree([] { return "starts its workers"; });
  starting_.assign(ranks.begin(), ranks.end());
  run(opening_commands());
}

// For all the team's ranks, as `run` takes them.
std::vector<Command> Crew::opening_commands() const {
  const Allotment& allotment = hosts_.allotment();
  std::vector<Command> commands(size());
  for (int rank = 0; rank < rank_states(); ++rank) {
    auto& open = commands[control_.first_rank() + rank].as<command::Open>();
    open = {
        device(),           0, allotment.use_nccl, options_.deterministic, options_.allow_tf32, {},
        allotment.libraries};
    if (on_cpu()) continue;
    open.gpu = allotment.gpus[rank];
    open.staging = {static_cast<std::byte*>(gpu_staging_[rank].get()), gpu_staging_bytes};
  }
  return commands;
}

std::vector<int> Crew::pids() const {
  std::vector<int> pids;
  for (const RankState& rank_state : control_.rank_states()) pids.push_back(rank_state.pid.load());
  return pids;
}

void Crew::require_whole() {
  if (loss_) throw WorkerLost(*loss_);
  // The other hosts must hear of a new loss too, as they do at the end of the next command.
  if (control_.lost() >= 0 && !hosts_.several()) raise(handle_loss());
}

void Crew::post(std::span<const Command> commands) {
  for (int rank = 1; rank < rank_states(); ++rank) {
    writer_.clear();
    writer_(commands[rank]);
    const std::string& bytes = writer_.bytes();
    auto* message = reinterpret_cast<char*>(messages_[rank].reserve(round_up(bytes.size(), 1024)));
    posted_[rank] = {message, bytes.copy(message, bytes.size())};
  }
  mailbox_.post(posted_);
}

void Crew::run(std::span<const Command> commands, const CancelToken* cancel) {
  require_whole();
  const auto failure = hosts_.settle(run_here(commands, cancel));
  if (!failure) return;
  // This host's part may have succeeded, but either all ranks abandon their collectives or none.
  if (hosts_.several() && !on_cpu() && failure->kind != Failure::Kind::lost) {
    const std::vector<Command> opening = opening_commands();
    post(std::span(opening).subspan(control_.first_rank()));
    master_->carry_out(opening[control_.first_rank()]);
    mailbox_.collect();
  }
  raise(*failure);
}

std::optional<Failure> Crew::run_here(std::span<const Command> commands,
                                      const CancelToken* cancel) {
  commands = commands.subspan(control_.first_rank());
  try {
    post(commands);
  } catch (const std::exception& error) {  // The other hosts have begun.
    if (hosts_.several()) hosts_.end_job(error.what());
    throw;
  }
  hosts_.begin_command(mailbox_.command());
  mailbox_.watch_cancel(cancel);
  master_->carry_out(commands[0]);
  mailbox_.collect();
  const bool cancelled = mailbox_.stop_watching_cancel();
  hosts_.end_command();
  starting_.clear();
  if (control_.lost() >= 0) return handle_loss();
  if (cancelled) return cancellation();
  for (int rank = 0; rank < rank_states(); ++rank) {
    if (control_[rank].failed)
      return error_on(control_.first_rank() + rank, control_[rank].error.data());
  }
  return std::nullopt;
}

void Crew::run_on_master(const Command& command, const CancelToken* cancel) {
  std::optional<Failure> failure;
  mailbox_.begin_alone();
  mailbox_.watch_cancel(cancel);
  try {
    if (hosts_.is_here(0)) master_->carry_out_alone(command);
  } catch (...) {
    failure = error_on(0, current_exception_message());
  }
  if (mailbox_.stop_watching_cancel()) failure = cancellation();
  if (const auto settled = hosts_.settle(failure)) raise(*settled);
}

void Crew::raise(const Failure& failure) {
  if (failure.kind == Failure::Kind::cancelled) throw Cancelled(failure.message);
  if (failure.kind == Failure::Kind::error) throw WorkerError(failure.rank, failure.message);
  throw WorkerLost(loss_.emplace(failure.rank, failure.message));
}

// Ranks that wait for their GPUs look alike, though one may be stopped and so hold up a collective.
// Among them the blame goes to the one without a pulse, and `waited` becomes its silence.
int Crew::rank_to_blame(Clock::duration& waited) {
  const int behind = control_.rank_behind();
  if (on_cpu() || !control_[behind].held_up()) return behind;
  int blamed = 0;
  Clock::duration longest{};
  for (int rank = 1; rank < rank_states(); ++rank) {
    const RankState& rank_state = control_[rank];
    Pulse& pulse = pulses_[rank];
    const std::uint64_t count = rank_state.pulse.load(std::memory_order_relaxed);
    if (count != pulse.count || pulse.seen_at > waited) pulse = {count, waited};
    if (rank_state.finished() || rank_state.arrived.load() != control_[behind].arrived.load())
      continue;
    if (rank_state.bell.asleep() || waited - pulse.seen_at <= longest) continue;
    longest = waited - pulse.seen_at;
    blamed = rank;
  }
  waited = longest;
  return blamed;
}

void Crew::watch(Clock::duration waited) {
  for (int rank = 1; rank < rank_states(); ++rank) {
    if (control_[rank].dead()) return control_.report_loss(rank);
  }
  if (rank_states() > 1 && !supervisor_->alive()) return control_.report_loss(1);
  mailbox_.notice_cancel();
  if (waited < excused_) excused_ = {};  // This is a new wait.
  if (is_being_debugged()) excused_ = waited;
  time_out_stalled_rank(waited - excused_);
  if (control_.lost() < 0) hosts_.watch(waited - excused_);
}

bool Crew::is_being_debugged() {
  if (!options_.timeout && starting_.empty()) return false;  // Then time does not matter.
  return std::ranges::any_of(control_.rank_states().subspan(1), [](const RankState& rank_state) {
    return !rank_state.finished() && process_state(rank_state.pid.load()) == 't';
  });
}

void Crew::time_out_stalled_rank(Clock::duration waited) {
  const int rank = rank_to_blame(waited);
  if (control_.lost() >= 0) return;
  if (rank == 0 || control_[rank].finished()) return;  // All wait for their GPUs.
  if (hosts_.several() && control_[rank].held_up() && control_[rank].bell.asleep()) return;
  std::optional limit = options_.timeout;
  if (std::ranges::count(starting_, rank) != 0)
    limit = std::max<std::chrono::milliseconds>(limit.value_or(0s), least_time_to_start);
  if (!limit || std::chrono::duration_cast<std::chrono::milliseconds>(waited) < *limit) return;
  std::string stall =
      cat("timed out: the team waited ", std::chrono::duration<double>(*limit).count(),
          " s for it, and it ", describe_lag(control_[rank]));
  control_.report_loss(rank);
  if (control_.lost() == rank) stall_ = std::move(stall);
}

Failure Crew::handle_loss() {
  const int rank = control_.lost();
  const RankState& rank_state = control_[rank];
  if (!stall_.empty()) supervisor_->send({Request::Kind::kill, rank, &control_, {}});
  const bool supervised = supervisor_->alive();
  stop_workers(time_to_notice, false);
  std::string what = std::exchange(stall_, "");
  const bool stalled = !what.empty();
  if (stalled) await_teardowns();  // The caller is told that it has been killed.
  if (!stalled)
    what = supervised ? describe_end(rank_state)
                      : "died with the supervisor process, as did all workers";
  if (supervisor_->was_cut_off()) what += ", since the program has closed tutti's descriptors";
  const int team_rank = control_.first_rank() + rank;
  const std::string where = hosts_.several() ? cat(" on host ", hosts_.topology().host) : "";
  return {Failure::Kind::lost, team_rank,
          cat("rank ", team_rank, " (pid ", rank_state.pid.load(), where, ") ", what,
              "; call Team::restart to go on", stalled ? "" : describe_frames(rank_state))};
}

// Returns once every worker is dead or, unless `idle_ones_too`, has left its command.
void Crew::stop_workers(Clock::duration grace, bool idle_ones_too) {
  std::vector<int> left(rank_states() - 1);
  std::iota(left.begin(), left.end(), 1);
  std::vector<bool> killed(rank_states());
  const auto settled = [&] {
    std::erase_if(left, [&](int rank) {
      const bool must_end = idle_ones_too || killed[rank] || rank == control_.lost();
      return control_[rank].dead() || (!must_end && control_[rank].finished());
    });
    return left.empty() || !supervisor_->alive();
  };
  const auto kill_left = [&](bool even_if_draining) {
    for (const int rank : left) {
      killed[rank] = killed[rank] || even_if_draining || !control_[rank].draining.load();
      if (killed[rank]) supervisor_->send({Request::Kind::kill, rank, &control_, {}});
    }
  };
  wait_until(grace, settled);
  kill_left(idle_ones_too);
  wait_until(time_to_drain, settled);
  kill_left(true);
  if (!wait_until(10s, settled) || !supervisor_->alive()) return give_up_supervisor();
  if (idle_ones_too) await_teardowns();
}

// Until the kernel has torn a dead worker down, its GPU's memory is taken, its GPU may still write
// to the pages that it had locked, and the supervisor has yet to write to its seat.
void Crew::await_teardowns() {
  const auto torn_down = [&] {
    const auto lingers = [](RankState& rank_state) {
      return rank_state.dead() && !rank_state.ended.load();
    };
    return std::ranges::none_of(control_.rank_states().subspan(1), lingers) ||
           !supervisor_->alive();
  };
  if (!wait_until(time_to_tear_down, torn_down) || !supervisor_->alive()) give_up_supervisor();
}

void Crew::give_up_supervisor() {
  supervisor_->kill();
  for (RankState& rank_state : control_.rank_states().subspan(1)) rank_state.ended.store(true);
}

// Each host gives some of its own ranks.
std::vector<int> Crew::in_whole_team(std::span<const int> ranks) {
  std::vector<int> own;
  for (const int rank : ranks) own.push_back(control_.first_rank() + rank);
  std::vector<int> all;
  for (const std::vector<int>& theirs : hosts_.gather(own))
    all.insert(all.end(), theirs.begin(), theirs.end());
  return all;
}

void Crew::restart(const std::function<void(std::span<const int>)>& replacing) {
  // A worker that was killed just now may show as lost only while the others are being replaced.
  for (int attempts_left = 3; true; --attempts_left) {
    if (rank_states() > 1 && !supervisor_->alive()) control_.report_loss(1);
    if (control_.lost() >= 0) stop_workers(time_to_notice, false);
    if (rank_states() > 1) await_teardowns();
    hosts_.agree([] { return "restarts its team"; });
    if (hosts_.several() && std::ranges::min(hosts_.gather<int>(supervisor_->alive())) == 0)
      raise({Failure::Kind::lost, loss_ ? loss_->rank() : 0, Supervisor::lost_under_mpi});
    loss_.reset();
    control_.forget_loss();
    std::vector<int> ranks;
    for (int rank = 1; rank < rank_states(); ++rank) {
      if (control_[rank].ended.load()) ranks.push_back(rank);
    }
    replacing(in_whole_team(ranks));
    try {
      if (!supervisor_->alive()) supervisor_ = Supervisor::current();
      return start(ranks);
    } catch (const WorkerLost&) {
      if (attempts_left == 1) throw;
    } catch (const Error& error) {  // A rank without a device, or without a process, is no use.
      const int rank = ranks.empty() ? 0 : ranks[0];
      for (const int useless : ranks)
        supervisor_->send({Request::Kind::kill, useless, &control_, {}});
      control_.report_loss(rank);
      raise({Failure::Kind::lost, control_.first_rank() + rank,
             cat("the restart failed: ", error.what())});
    }
  }
}

}  // namespace tutti::detail
