// NCCL's function table, and the owner of one ncclComm_t from set-up to abort. NCCL has no timeout
// and does not notice a dead peer. So the communicator is made non-blocking, and every wait here
// polls for the failure of another rank.
#pragma once

#include <nccl.h>

#include <functional>
#include <memory>
#include <vector>

#include "collectives/nccl/bootstrap.hpp"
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
// Throws Error if the library is missing.
inline const Nccl& nccl() { return table_of<Nccl, nccl_spec>(); }

class NcclCommHandle {
 public:
  NcclCommHandle(Context& context, NcclBootstrap bootstrap, Group members);
  NcclCommHandle(const NcclCommHandle&) = delete;
  ~NcclCommHandle() { abort_together({this}); }

  // Aborts all the communicators of one rank, with whatever is queued on them.
  static void abort_together(const std::vector<NcclCommHandle*>& owners) noexcept;

  Group members() const { return members_; }
  // Sets up the communicator. All members call this once, before anything else.
  void connect();
  // Makes the calls as one NCCL group, and returns once they are queued on their stream.
  using Call = std::function<ncclResult_t(ncclComm_t)>;
  void issue(std::span<const Call> calls);
  // Returns whether NCCL has queued all the calls made so far. Throws Error if it has failed.
  bool ready() const;

 private:
  void check(ncclResult_t result) const;
  void await() const;

  std::shared_ptr<Context> context_;
  NcclBootstrap bootstrap_;
  Group members_;
  ncclComm_t comm_ = nullptr;
};

}  // namespace tutti::detail::cuda
