#include "worker/rank.hpp"

#include <unordered_map>

#include "compile/registry.hpp"
#include "core/archive.hpp"
#include "core/float_mode.hpp"
#include "core/interruption.hpp"
#include "device/draw.hpp"
#include "device/gpus.hpp"
#include "worker/run/executor.hpp"
#include "worker/run/task.hpp"

namespace tutti::detail {
namespace {

std::unique_ptr<Device> open_device(const command::Open& open) {
  if (open.device == DeviceKind::cuda) {
    use_nvidia_libraries(open.libraries);
    return open_cuda_device(open.gpu, {open.deterministic, open.allow_tf32});
  }
  return open.device == DeviceKind::reference ? open_reference_device() : open_cpu_device();
}

// How a command is described while the rank is not in any step.
struct ActionInfo {
  Activity::Text activity;  // The master quotes it if the rank dies or stalls.
  TimeCategory category;    // A profile counts the time under it.
};

const ActionInfo& info_of(const Command& command) {
  static const auto infos = std::to_array<ActionInfo>(
      {{Activity::pack("stopping"), TimeCategory::prepare},
       {Activity::pack("opening its device"), TimeCategory::prepare},
       {Activity::pack("loading functions"), TimeCategory::prepare},
       {Activity::pack("preparing a call"), TimeCategory::prepare},
       {Activity::pack("copying variables"), TimeCategory::copy},
       {Activity::pack("a collective on variables"), TimeCategory::collective},
       {Activity::pack("moving variables"), TimeCategory::collective},
       {Activity::pack("a task"), TimeCategory::op},
       {Activity::pack("returning a task's result"), TimeCategory::copy},
       {Activity::pack("drawing first values"), TimeCategory::prepare}});
  static_assert(std::tuple_size_v<decltype(infos)> ==
                std::variant_size_v<decltype(Command::action)>);
  return infos[command.action.index()];
}

}  // namespace

// All that a rank has once its device is open, and what it does for each kind of command.
struct Rank::Runtime {
  explicit Runtime(std::unique_ptr<Backend> opened) : backend(std::move(opened)), frame(*backend) {}

  void perform(const command::Stop& /*stop*/) {}

  // The rank was open already, so some of the other ranks are new.
  void perform(const command::Open& /*open*/) const { backend->communicator().abandon(); }

  void perform(const command::Load& load) {
    for (const auto& schedule : load.schedules) loaded(schedule);
  }

  void perform(const command::Call& call) {
    // A commit goes on whatever happens to other ranks, and is worth waiting for after a loss.
    const bool commits = call.journals != nullptr;
    if (commits) backend->mailbox.begin_alone();
    if (commits) backend->mailbox.rank_state().draining.store(true);
    const Interruptible interruptible([this] { backend->mailbox.check(); });
    run_call(loaded(call.schedule), call, frame, observer);
    if (commits) backend->mailbox.rank_state().draining.store(false);
  }

  void perform(const command::Transfer& transfer) const {
    for (const BufferHandle& handle : transfer.allocations) backend->address(handle);
    for (const auto& [handle, data] : transfer.reads) {
      backend->device.copy(data, backend->address(handle), handle.bytes.size, Direction::to_cpu,
                           Stream::compute);
    }
    for (const auto& [handle, data] : transfer.writes) {
      backend->device.copy(backend->address(handle), data, handle.bytes.size, Direction::to_device,
                           Stream::compute);
    }
  }

  void perform(const command::Collective& exchange) {
    auto& [reducing, gathering, unused] = frame.collectives;
    reducing.clear();
    gathering.clear();
    for (const auto& item : exchange.items) {
      const void* from = backend->address(item.from);
      void* to = backend->address(item.to);
      const auto count = static_cast<std::int64_t>(item.from.bytes.size / size_of(item.dtype));
      if (reduces(exchange.op)) {
        reducing.push_back(
            {from, to, count, item.dtype, reduce_op_of(exchange.op), exchange.op == Reduce::avg});
      } else {
        gathering.push_back({from, to, item.bytes});
      }
    }
    reduces(exchange.op) ? backend->communicator().reduce(reducing)
                         : backend->communicator().gather(gathering);
  }

  void perform(const command::SendRecv& send) {
    frame.sends.clear();
    frame.receives.clear();
    for (const auto& [handle, offset, bytes, peer] : send.sends)
      frame.sends.push_back({static_cast<int>(peer), backend->address(handle) + offset, bytes});
    for (const auto& [handle, offset, bytes, peer] : send.receives)
      frame.receives.push_back({static_cast<int>(peer), backend->address(handle) + offset, bytes});
    if (backend->mailbox.team_size() > 1 || !send.sends.empty()) backend->communicator().connect();
    copy_rows(send.before);
    frame.issue_transfers();
    copy_rows(send.after);
  }

  void copy_rows(std::span<const command::SendRecv::Copy> copies) const {
    for (const command::SendRecv::Copy& copy : copies) {
      backend->device.copy_rows(backend->address(copy.to) + copy.to_offset,
                                backend->address(copy.from) + copy.from_offset, copy.runs,
                                copy.row_bytes);
    }
  }

  void perform(const command::RunTask& task) {
    backend->mailbox.rank_state().activity.set(
        Activity::pack("the task '" + task_info(task.task).name + "'"));
    Writer writer;
    writer(run_task(task, *backend));
    reply = writer.take();
  }

  void perform(const command::Fetch& fetch) {
    copy_bytes(fetch.to, reply.data(), reply.size());
    std::string().swap(reply);
  }

  void perform(const command::Draw& order) const {
    Mailbox& mailbox = backend->mailbox;
    draw(order.from, {order.value.data, order.value.size}, mailbox.control().size(),
         mailbox.local_rank());
  }

  LoadedSchedule& loaded(const command::ScheduleRef& schedule) {
    return schedules.try_emplace(schedule.id, schedule.bytes, *backend).first->second;
  }

  std::unique_ptr<Backend> backend;
  CallFrame frame;
  std::unordered_map<std::uint64_t, LoadedSchedule> schedules;
  Observer* observer = nullptr;  // It is the current command's, if that is watched.
  std::string reply;             // It is the last task's serialised TaskReply, until it is fetched.
};

Rank::Rank(Mailbox& mailbox) : mailbox_(mailbox) {}

Rank::~Rank() {
  if (!runtime_) return;
  try {
    const DeviceGuard guard(*device_);
    runtime_.reset();
  } catch (const Error&) {  // NOLINT(bugprone-empty-catch): a ruined device has nothing to free.
  }
}

void Rank::execute(const Command& command) noexcept {
  try {
    perform(command, false);
    mailbox_.finish(runtime_ ? runtime_->reply.size() : 0);
  } catch (const Aborted&) {
    drain(false);
    mailbox_.finish();
  } catch (...) {
    const std::string message = current_exception_message();
    mailbox_.abort();  // This comes first, since draining may need the other ranks to give up too.
    drain(false);
    mailbox_.finish_with_error(message);
  }
}

void Rank::execute_alone(const Command& command) {
  try {
    perform(command, true);
  } catch (...) {
    drain(true);
    throw;
  }
}

void Rank::perform(const Command& command, bool alone) {
  const StandardFloatMode float_mode;
  mailbox_.rank_state().activity.set(info_of(command).activity);
  std::optional<Observer> observer;
  if (command.trace_options.any())
    observer.emplace(command.trace_options, mailbox_, info_of(command).category);
  const auto* open = std::get_if<command::Open>(&command.action);
  if (open == nullptr && !runtime_) return;  // The rank failed to open, and is now told to stop.
  if (!device_) device_ = open_device(*open);
  const DeviceGuard guard(*device_);
  const bool opens = !runtime_;
  if (opens) runtime_ = std::make_unique<Runtime>(open_backend(*device_, mailbox_, *open));

  Backend& backend = *runtime_->backend;
  for (const std::uint64_t id : command.forget) {
    runtime_->schedules.erase(id);
    backend.forget(id);
  }
  for (const BufferHandle& pages : command.pin) backend.pin(pages);
  runtime_->observer = observer ? &*observer : nullptr;
  if (!opens) std::visit([this](const auto& action) { runtime_->perform(action); }, command.action);
  const auto* call = std::get_if<command::Call>(&command.action);
  const bool commits = call != nullptr && call->journals != nullptr;
  if (!commits && !std::holds_alternative<command::Stop>(command.action))
    backend.finish_command(alone);
}

void Rank::drain(bool alone) noexcept {
  if (runtime_) runtime_->backend->drain(alone);
}

}  // namespace tutti::detail
