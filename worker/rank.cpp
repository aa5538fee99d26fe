#include "worker/rank.hpp"

#include <unordered_map>

#include "collectives/gpu.hpp"
#include "collectives/shared_memory.hpp"
#include "compile/registry.hpp"
#include "core/archive.hpp"
#include "core/float_mode.hpp"
#include "core/interruption.hpp"
#include "device/gpus.hpp"

namespace tutti::detail {
namespace {

std::unique_ptr<Device> open_device(const command::Open& open) {
  if (open.device == DeviceKind::cuda) {
    use_nvidia_libraries(open.libraries);
    return open_cuda_device(open.gpu, {open.deterministic, open.allow_tf32});
  }
  return open.device == DeviceKind::reference ? open_reference_device() : open_cpu_device();
}

const Activity::Text& activity_of(const Command& command) {
  static const std::array texts{Activity::pack("stopping"),
                                Activity::pack("opening its device"),
                                Activity::pack("loading functions"),
                                Activity::pack("preparing a call"),
                                Activity::pack("copying variables"),
                                Activity::pack("a collective on variables"),
                                Activity::pack("moving variables"),
                                Activity::pack("a task"),
                                Activity::pack("returning a task's result")};
  static_assert(std::tuple_size_v<decltype(texts)> ==
                std::variant_size_v<decltype(Command::action)>);
  return texts[command.action.index()];
}

Effort effort_of(const Command& command) {
  const auto is = [&]<class Action>(const Action& /*unused*/) {
    return std::holds_alternative<Action>(command.action);
  };
  if (is(command::Exchange()) || is(command::Send())) return Effort::collective;
  if (is(command::Transfer()) || is(command::Fetch())) return Effort::copy;
  return is(command::RunTask()) ? Effort::op : Effort::prepare;
}

}  // namespace

struct Rank::Opened {
  Opened(Device& device, Mailbox& mailbox, const command::Open& open, std::function<void()> wait)
      : memory(device),
        host(open_shared_memory_communicator(mailbox)),
        gpu(device.is_cpu()
                ? nullptr
                : open_gpu_communicator(device, mailbox, *host,
                                        {open.staging.data, open.staging.size}, open.use_nccl)),
        communicator(gpu ? *gpu : *host),
        executor(memory, mailbox, communicator, std::move(wait)) {}

  Memory memory;
  std::unique_ptr<Communicator> host;
  std::unique_ptr<Communicator> gpu;
  Communicator& communicator;
  Executor executor;
  std::unordered_map<std::uint64_t, LoadedSchedule> schedules;
  std::vector<Reducing> reducing;
  std::vector<Gathering> gathering;
};

Rank::Rank(Mailbox& mailbox) : mailbox_(mailbox) {}

Rank::~Rank() {
  if (!opened_) return;
  try {
    const Entered entered(*device_);
    opened_.reset();
  } catch (const Error&) {  // NOLINT(bugprone-empty-catch): a ruined device has nothing to free.
  }
}

void Rank::carry_out(const Command& command) noexcept {
  try {
    perform(command, false);
    mailbox_.finish(reply_.size());
  } catch (const Aborted&) {
    drain(false);
    mailbox_.finish();
  } catch (...) {
    const std::string message = current_exception_message();
    mailbox_.abort();  // Before draining, which may need the others to give up too.
    drain(false);
    mailbox_.finish_with_error(message);
  }
}

void Rank::carry_out_alone(const Command& command) {
  try {
    perform(command, true);
  } catch (...) {
    drain(true);
    throw;
  }
}

void Rank::perform(const Command& command, bool alone) {
  const StandardFloatMode float_mode;
  mailbox_.rank_state().activity.set(activity_of(command));
  std::optional<Observer> observer;
  observer_ = command.watching.any()
                  ? &observer.emplace(command.watching, mailbox_, effort_of(command))
                  : nullptr;
  if (const auto* open = std::get_if<command::Open>(&command.action); open != nullptr && !device_) {
    device_ = open_device(*open);
  }
  if (!device_) return;  // Told to stop, after it could not open one.
  const Entered entered(*device_);
  for (const std::uint64_t id :
       opened_ ? std::span(command.forget) : std::span<const std::uint64_t>()) {
    opened_->schedules.erase(id);
    opened_->memory.forget(id);
  }
  for (const BufferHandle& pages : command.pin) opened_->memory.pin(pages);
  std::visit([this](const auto& action) { this->perform(action); }, command.action);
  if (device_->is_cpu() || std::holds_alternative<command::Stop>(command.action)) return;
  wait_for_device();
  // A GPU's failure may surface only now. Either all ranks abandon their collectives or none does.
  if (!alone) mailbox_.barrier();
}

void Rank::wait_for_device() {
  if (device_->is_cpu()) return;
  mailbox_.wait_outside([&](const Mailbox::Poll& poll) {
    device_->wait([&] {
      poll();
      opened_->communicator.poll();
    });
  });
}

// Nothing may still be queued on memory that the master frees once the command is over.
void Rank::drain(bool alone) noexcept {
  if (!opened_ || device_->is_cpu()) return;
  mailbox_.rank_state().draining.store(true);
  try {
    const Entered entered(*device_);
    if (!alone) opened_->communicator.abandon();
    device_->wait([] {});
  } catch (const Error&) {  // NOLINT(bugprone-empty-catch): the first failure is the one reported.
  }
  mailbox_.rank_state().draining.store(false);
}

void Rank::perform(const command::Open& open) {
  if (opened_) return opened_->communicator.abandon();  // Some of the other ranks are new.
  opened_ = std::make_unique<Opened>(*device_, mailbox_, open, [this] { wait_for_device(); });
}

LoadedSchedule& Rank::loaded(const command::ScheduleRef& schedule) {
  return opened_->schedules.try_emplace(schedule.id, schedule.bytes, *device_).first->second;
}

void Rank::perform(const command::Load& load) {
  for (const auto& schedule : load.schedules) loaded(schedule);
}

void Rank::perform(const command::Call& call) {
  const Interruptible interruptible([this] { mailbox_.check(); });
  opened_->executor.run(loaded(call.schedule), call, observer_);
}

void Rank::perform(const command::Transfer& transfer) {
  for (const auto& [handle, host] : transfer.reads) {
    device_->copy(host, opened_->memory.address(handle), handle.host.size, Direction::to_cpu,
                  Stream::compute);
  }
  for (const auto& [handle, host] : transfer.writes) {
    device_->copy(opened_->memory.address(handle), host, handle.host.size, Direction::to_device,
                  Stream::compute);
  }
}

void Rank::perform(const command::Exchange& exchange) {
  auto& reducing = opened_->reducing;
  auto& gathering = opened_->gathering;
  reducing.clear();
  gathering.clear();
  for (const auto& item : exchange.items) {
    const void* from = opened_->memory.address(item.from);
    void* to = opened_->memory.address(item.to);
    const auto count = static_cast<std::int64_t>(item.from.host.size / size_of(item.dtype));
    if (reduces(exchange.op)) {
      reducing.push_back(
          {from, to, count, item.dtype, reduce_op_of(exchange.op), exchange.op == Reduce::avg});
    } else {
      gathering.push_back({from, to, item.bytes});
    }
  }
  reduces(exchange.op) ? opened_->communicator.reduce(reducing)
                       : opened_->communicator.gather(gathering);
}

void Rank::perform(const command::Send& send) {
  std::vector<Sending> sends;
  std::vector<Receiving> receives;
  sends.reserve(send.sends.size());
  receives.reserve(send.receives.size());
  for (const auto& [handle, offset, bytes, peer] : send.sends)
    sends.push_back({static_cast<int>(peer), opened_->memory.address(handle) + offset, bytes});
  for (const auto& [handle, offset, bytes, peer] : send.receives)
    receives.push_back({static_cast<int>(peer), opened_->memory.address(handle) + offset, bytes});
  opened_->communicator.connect();
  opened_->communicator.transfer(sends, receives);
}

void Rank::perform(const command::RunTask& task) {
  mailbox_.rank_state().activity.set(
      Activity::pack("the task '" + task_info(task.task).name + "'"));
  Writer writer;
  writer(run_task(task, opened_->memory, mailbox_.rank(), mailbox_.team_size()));
  reply_ = writer.take();
}

void Rank::perform(const command::Fetch& fetch) {
  copy_bytes(fetch.to, reply_.data(), reply_.size());
  std::string().swap(reply_);
}

}  // namespace tutti::detail
