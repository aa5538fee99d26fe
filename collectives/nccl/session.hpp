// One ncclComm_t, from set-up to abort. NCCL has no timeout and does not notice a dead peer, so the
// communicator is non-blocking, and every wait here watches the other ranks.
#pragma once

#include <nccl.h>

#include <functional>
#include <memory>
#include <vector>

#include "collectives/nccl/group.hpp"
#include "device/cuda/context.hpp"

namespace tutti::detail::cuda {

struct Nccl {
  Library library;
  TUTTI_ENTRY(ncclGetVersion);
  TUTTI_ENTRY(ncclGetErrorString);
  TUTTI_ENTRY(ncclGetLastError);
  TUTTI_ENTRY(ncclGetUniqueId);
  TUTTI_ENTRY(ncclCommInitRankConfig);
  TUTTI_ENTRY(ncclCommGetAsyncError);
  TUTTI_ENTRY(ncclCommAbort);
  TUTTI_ENTRY(ncclGroupStart);
  TUTTI_ENTRY(ncclGroupEnd);
  TUTTI_ENTRY(ncclAllReduce);
  TUTTI_ENTRY(ncclAllGather);
  TUTTI_ENTRY(ncclBroadcast);
  TUTTI_ENTRY(ncclSend);
  TUTTI_ENTRY(ncclRecv);
};

LibrarySpec nccl_spec();
const Nccl& nccl();  // Throws Error if it is missing.

class NcclSession {
 public:
  NcclSession(Context& context, NcclGroup team, Group members);
  NcclSession(const NcclSession&) = delete;
  ~NcclSession() { abort_together({this}); }

  // Ends the communicators of a rank, and whatever is queued on them.
  static void abort_together(const std::vector<NcclSession*>& sessions) noexcept;

  Group members() const { return members_; }
  // Meets the other members. Called once, first.
  void connect();
  // Makes the calls as one group, and returns once they are on their stream.
  using Call = std::function<ncclResult_t(ncclComm_t)>;
  void issue(std::span<const Call> calls);
  // Whether NCCL has caught up with the calls made. Throws Error if it has failed.
  bool ready() const;

 private:
  void check(ncclResult_t result) const;
  void await() const;

  std::shared_ptr<Context> context_;
  NcclGroup team_;
  Group members_;
  ncclComm_t comm_ = nullptr;
};

}  // namespace tutti::detail::cuda
