#include "master/crew.hpp"

#include <algorithm>
#include <cstdlib>
#include <iostream>
#include <numeric>
#include <thread>

#include "core/machine.hpp"
#include "core/process.hpp"
#include "device/gpus.hpp"
#include "master/loss.hpp"

namespace tutti::detail {
namespace {

using namespace std::chrono_literals;

constexpr int most_workers = 1024;
// Starting many processes, or a GPU, takes longer than a step.
constexpr auto least_time_to_start = 120s;
// After a loss, the others leave the command at their next step. One that has a GPU must then abort
// its collectives, which is worth waiting for: killing it would lose its variables.
constexpr auto time_to_notice = 300ms;
constexpr auto time_to_drain = 5s;
constexpr std::size_t gpu_staging_bytes = std::size_t{4} << 20;

std::chrono::milliseconds stall_warning_delay() {
  const char* text = std::getenv("TUTTI_STALL_WARNING");
  if (text == nullptr) return 60s;
  char* end = nullptr;
  const double seconds = std::strtod(text, &end);
  if (*end != '\0' || !(seconds > 0 && seconds < 1e9)) {
    fail("TUTTI_STALL_WARNING must be a positive number of seconds, not '", text, "'");
  }
  return std::chrono::milliseconds(static_cast<std::int64_t>(seconds * 1000));
}

// Asked once for each process: after that it may have started CUDA, and no child of it could tell.
const GpuSurvey& gpus() {
  static auto* const survey = new std::pair<int, GpuSurvey>;
  const std::scoped_lock lock(tables_mutex());
  if (survey->first != process_id()) *survey = {process_id(), survey_gpus()};
  return survey->second;
}

// Polls, since the supervisor may not touch the board after it has marked the last seat as ended.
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

Crew::Devices Crew::choose_devices(const ForkOptions& options) {
  if (options.workers < 0 || options.workers > most_workers) {
    fail("a team has from 1 to ", most_workers, " workers (or 0 for one on each device), not ",
         options.workers);
  }
  if (options.timeout && *options.timeout <= 0ms)
    fail("the timeout must be positive; leave it out for none");
  Devices devices{options.device, 0, options.workers};
  if (options.device == DeviceKind::automatic || options.device == DeviceKind::cuda) {
    const GpuSurvey& survey = gpus();
    if (survey.count == 0 && options.device == DeviceKind::cuda)
      fail("cannot use CUDA: ", survey.problem);
    if (survey.count == 0 && survey.hardware_present) {
      std::cerr << "tutti: warning: using the CPU, although this machine has a GPU: "
                << survey.problem << '\n';
    }
    devices.gpus = survey.count;
    devices.kind = survey.count > 0 ? DeviceKind::cuda : DeviceKind::cpu;
  }
  if (devices.workers == 0)
    devices.workers = devices.gpus > 0 ? devices.gpus : std::min(usable_cores(), most_workers);
  return devices;
}

Crew::Crew(const ForkOptions& options)
    : options_(options),
      device_(choose_devices(options)),
      supervisor_(Supervisor::current()),
      board_memory_(Arena::instance().allocate(Board::bytes_for(device_.workers))),
      board_(Board::create(board_memory_.get(), device_.workers,
                           Patience::for_team(device_.workers, usable_cores()))),
      mailbox_(board_, 0, [this](Clock::duration waited) { watch(waited); }),
      master_(std::in_place, mailbox_),
      messages_(size()),
      posted_(size()) {
  board_[0].pid.store(process_id());
  for (int rank = 0; rank < size() && !on_host(); ++rank)
    gpu_staging_.push_back(Arena::instance().allocate(gpu_staging_bytes));
  std::vector<int> ranks(size() - 1);
  std::iota(ranks.begin(), ranks.end(), 1);
  for (const int rank : ranks) board_[rank].ended.store(true);  // Until it has a process.
  try {
    start(ranks);
  } catch (...) {
    stop_workers(0s, true);
    throw;
  }
}

Crew::~Crew() {
  bool told = board_.lost() < 0 && supervisor_->alive();
  try {
    if (told) post(std::vector<Command>(size()));  // A command is Stop by default.
  } catch (const std::exception&) {                // There is no memory even for that.
    told = false;
  }
  master_.reset();
  stop_workers(told ? 1s : 0s, true);
}

void Crew::start(std::span<const int> ranks) {
  const auto warn_after = stall_warning_delay();
  for (const int rank : ranks) {
    board_[rank].vacate();
    supervisor_->send({Request::Kind::spawn, rank, &board_, warn_after});
  }
  std::vector<Command> commands(size());
  for (int rank = 0; rank < size(); ++rank) {
    auto& open = commands[rank].as<command::Open>();
    open = {device_.kind,        0, size() <= device_.gpus, options_.deterministic,
            options_.allow_tf32, {}};
    if (on_host()) continue;
    open.gpu = rank % device_.gpus;
    open.staging = {static_cast<std::byte*>(gpu_staging_[rank].get()), gpu_staging_bytes};
  }
  starting_.assign(ranks.begin(), ranks.end());
  run(commands);
}

std::vector<int> Crew::pids() const {
  std::vector<int> pids;
  for (const Seat& seat : board_.seats()) pids.push_back(seat.pid.load());
  return pids;
}

void Crew::require_whole() {
  if (loss_) throw WorkerLost(*loss_);
  if (board_.lost() >= 0) handle_loss();
}

void Crew::post(std::span<const Command> commands) {
  for (int rank = 1; rank < size(); ++rank) {
    writer_.clear();
    writer_(commands[rank]);
    const std::string& bytes = writer_.bytes();
    auto* message = reinterpret_cast<char*>(messages_[rank].reserve(round_up(bytes.size(), 1024)));
    posted_[rank] = {message, bytes.copy(message, bytes.size())};
  }
  mailbox_.post(posted_);
}

void Crew::run(std::span<const Command> commands) {
  require_whole();
  post(commands);
  master_->carry_out(commands[0]);
  const bool whole = mailbox_.collect();
  starting_.clear();
  if (!whole) handle_loss();
  for (int rank = 0; rank < size(); ++rank) {
    if (board_[rank].failed)
      throw WorkerError(rank, cat("rank ", rank, ": ", board_[rank].error.data()));
  }
}

void Crew::run_on_master(const Command& command) {
  try {
    master_->carry_out_alone(command);
  } catch (...) {
    throw WorkerError(0, "rank 0: " + current_exception_message());
  }
}

// Ranks that wait for their GPUs look alike, though one may be stopped and so hold up a collective.
// Among them the blame goes to the one without a pulse, and `waited` becomes its silence.
int Crew::rank_to_blame(Clock::duration& waited) {
  const int behind = board_.rank_behind();
  if (on_host() || !board_[behind].held_up()) return behind;
  int blamed = 0;
  Clock::duration longest{};
  for (int rank = 1; rank < size(); ++rank) {
    const Seat& seat = board_[rank];
    Pulse& pulse = pulses_[rank];
    const std::uint64_t count = seat.pulse.load(std::memory_order_relaxed);
    if (count != pulse.count || pulse.seen_at > waited) pulse = {count, waited};
    if (seat.finished() || seat.arrived.load() != board_[behind].arrived.load()) continue;
    if (seat.bell.asleep() || waited - pulse.seen_at <= longest) continue;
    longest = waited - pulse.seen_at;
    blamed = rank;
  }
  waited = longest;
  return blamed;
}

void Crew::watch(Clock::duration waited) {
  for (int rank = 1; rank < size(); ++rank) {
    if (board_[rank].ended.load()) return board_.report_loss(rank);
  }
  if (size() > 1 && !supervisor_->alive()) return board_.report_loss(1);
  const int rank = rank_to_blame(waited);
  if (board_.lost() >= 0) return;
  if (rank == 0 || board_[rank].finished()) return;  // All wait for their GPUs.
  std::optional limit = options_.timeout;
  if (std::ranges::count(starting_, rank) != 0)
    limit = std::max<std::chrono::milliseconds>(limit.value_or(0s), least_time_to_start);
  if (!limit || std::chrono::duration_cast<std::chrono::milliseconds>(waited) < *limit) return;
  std::string stall =
      cat("timed out: the team waited ", std::chrono::duration<double>(*limit).count(),
          " s for it, and it ", describe_lag(board_[rank]));
  board_.report_loss(rank);
  if (board_.lost() == rank) stall_ = std::move(stall);
}

void Crew::handle_loss() {
  const int rank = board_.lost();
  const Seat& seat = board_[rank];
  if (!stall_.empty()) supervisor_->send({Request::Kind::kill, rank, &board_, {}});
  const bool supervised = supervisor_->alive();
  stop_workers(time_to_notice, false);
  std::string what = std::exchange(stall_, "");
  const bool stalled = !what.empty();
  if (!stalled)
    what = supervised ? describe_end(seat) : "died with the supervisor process, as did all workers";
  loss_.emplace(rank, cat("rank ", rank, " (pid ", seat.pid.load(), ") ", what,
                          "; call Team::restart to go on", stalled ? "" : describe_frames(seat)));
  throw WorkerLost(*loss_);
}

// Returns once every worker is gone or, unless `idle_ones_too`, has left its command.
void Crew::stop_workers(Clock::duration grace, bool idle_ones_too) {
  std::vector<int> left(size() - 1);
  std::iota(left.begin(), left.end(), 1);
  std::vector<bool> killed(size());
  const auto settled = [&] {
    std::erase_if(left, [&](int rank) {
      const bool must_end = idle_ones_too || killed[rank] || rank == board_.lost();
      return board_[rank].ended.load() || (!must_end && board_[rank].finished());
    });
    return left.empty() || !supervisor_->alive();
  };
  const auto kill_left = [&](bool even_if_draining) {
    for (const int rank : left) {
      killed[rank] = killed[rank] || even_if_draining || !board_[rank].draining.load();
      if (killed[rank]) supervisor_->send({Request::Kind::kill, rank, &board_, {}});
    }
  };
  wait_until(grace, settled);
  kill_left(idle_ones_too);
  wait_until(time_to_drain, settled);
  kill_left(true);
  if (wait_until(10s, settled) && supervisor_->alive()) return;
  supervisor_->kill();
  for (Seat& seat : board_.seats().subspan(1)) seat.ended.store(true);
}

void Crew::restart(const std::function<void(std::span<const int>)>& replacing) {
  // A worker that was killed just now may show as lost only while the others are being replaced.
  for (int attempts_left = 3; true; --attempts_left) {
    if (size() > 1 && !supervisor_->alive()) board_.report_loss(1);
    if (board_.lost() >= 0) stop_workers(time_to_notice, false);
    loss_.reset();
    board_.forget_loss();
    std::vector<int> ranks;
    for (int rank = 1; rank < size(); ++rank) {
      if (board_[rank].ended.load()) ranks.push_back(rank);
    }
    replacing(ranks);
    try {
      if (!supervisor_->alive()) supervisor_ = Supervisor::current();
      return start(ranks);
    } catch (const WorkerLost&) {
      if (attempts_left == 1) throw;
    } catch (const Error& error) {  // A rank without a device, or without a process, is no use.
      const int rank = ranks.empty() ? 0 : ranks[0];
      for (const int useless : ranks)
        supervisor_->send({Request::Kind::kill, useless, &board_, {}});
      board_.report_loss(rank);
      loss_.emplace(rank, cat("the restart failed: ", error.what()));
      throw WorkerLost(*loss_);
    }
  }
}

}  // namespace tutti::detail
