#include "collectives/nccl/comm_handle.hpp"

#include <chrono>
#include <future>
#include <thread>
#include <utility>

#include "core/message.hpp"
#include "device/cuda/streams.hpp"

namespace tutti::detail::cuda {
namespace {

std::string examine_nccl(Library candidate) {
  int version = 0;
  Nccl{candidate}.ncclGetVersion(&version);
  return cat(version / 10000, '.', version / 100 % 100, '.', version % 100);
}

bool failed(ncclResult_t result) { return result != ncclSuccess && result != ncclInProgress; }

}  // namespace

LibrarySpec nccl_spec() {
  return {"NCCL", "libnccl.so.2",
          cat("install NCCL 2.14 or later, such as pip's nvidia-nccl-cu", CUDA_VERSION / 1000,
              ", or add its folder to LD_LIBRARY_PATH"),
          examine_nccl};
}

NcclCommHandle::NcclCommHandle(Context& context, NcclBootstrap bootstrap, Group members)
    : context_(context.shared_from_this()), bootstrap_(std::move(bootstrap)), members_(members) {}

void NcclCommHandle::check(ncclResult_t result) const {
  if (!failed(result)) return;
  fail("NCCL failed: ", nccl().ncclGetErrorString(result), " (", nccl().ncclGetLastError(comm_),
       "); NCCL_DEBUG=WARN tells more, and in a container NCCL needs --shm-size=1g");
}

bool NcclCommHandle::ready() const {
  ncclResult_t state = ncclSuccess;
  if (comm_) check(nccl().ncclCommGetAsyncError(comm_, &state));
  check(state);
  return state == ncclSuccess;
}

void NcclCommHandle::await() const {
  bootstrap_.wait_polling([&](const auto& poll) { poll_until([&] { return ready(); }, poll); });
}

void NcclCommHandle::connect() {
  const int position = members_.position_of(bootstrap_.rank);
  ncclUniqueId id{};
  if (position == 0) check(nccl().ncclGetUniqueId(&id));
  bootstrap_.broadcast(std::as_writable_bytes(std::span(id.internal)), members_);
  ncclConfig_t config = NCCL_CONFIG_INITIALIZER;
  config.blocking = 0;
  check(nccl().ncclCommInitRankConfig(&comm_, members_.size, id, position, &config));
  await();
}

void NcclCommHandle::issue(std::span<const Call> calls) {
  check(nccl().ncclGroupStart());
  ncclResult_t result = ncclSuccess;
  for (const Call& call : calls) {
    if (!failed(result)) result = call(comm_);
  }
  // Even after a failure, or the group stays open.
  const ncclResult_t ended = nccl().ncclGroupEnd();
  check(result);
  check(ended);
  await();
}

// An abort frees GPU memory, and so waits for every kernel on the GPU. That may include a kernel of
// another communicator, which is itself waiting for a dead peer. So all aborts go in one NCCL
// group, within which NCCL stops the kernels of every communicator before it waits for any.
//
// The abort may then wait until every peer has aborted or died. A stuck peer must not block this
// rank, which may be the one to report it, so a separate thread does the waiting.
void NcclCommHandle::abort_together(const std::vector<NcclCommHandle*>& owners) noexcept {
  std::vector<ncclComm_t> comms;
  for (NcclCommHandle* owner : owners) {
    if (owner->comm_) comms.push_back(std::exchange(owner->comm_, nullptr));
  }
  if (comms.empty() || !owners[0]->context_->is_ours()) return;
  const auto aborted = std::make_shared<std::promise<void>>();
  const auto work = [comms, aborted, context = owners[0]->context_] {
    context->while_current([&] {
      nccl().ncclGroupStart();
      for (ncclComm_t comm : comms) nccl().ncclCommAbort(comm);
      nccl().ncclGroupEnd();
    });
    aborted->set_value();
  };
  try {
    std::thread thread(work);
    if (aborted->get_future().wait_for(std::chrono::seconds(2)) == std::future_status::ready) {
      thread.join();
    } else {
      thread.detach();
    }
  } catch (const std::system_error&) {  // The system would not start a thread.
    work();
  }
}

}  // namespace tutti::detail::cuda
