// NCCL has all-reduce, all-gather and broadcast on equal counts. The rest is made here:
// - A ragged gather is one broadcast from each rank that has bytes.
// - No rank knows which others want a result, so those that do not receive it into scratch memory.
// - bool travels as u8, and an average is a sum and then a division.
// - NCCL's max and min drop NaN, so floats travel as integers in the same order, with NaN winning.
#include "collectives/nccl/communicator.hpp"

#include <algorithm>
#include <array>
#include <bit>
#include <cstdlib>
#include <deque>
#include <numeric>
#include <utility>
#include <vector>

#include "collectives/nccl/fixups.hpp"
#include "collectives/nccl/session.hpp"
#include "core/shape.hpp"

namespace tutti::detail::cuda {
namespace {

// Items are cut into rounds of this size, alike on all ranks, which bounds the scratch memory.
constexpr std::size_t round_bytes = 64 << 20;

ncclDataType_t nccl_type(DType dtype) {
  constexpr ncclDataType_t types[] = {ncclUint8, ncclUint8,   ncclInt32,
                                      ncclInt64, ncclFloat32, ncclFloat64};
  return types[static_cast<int>(dtype)];
}

ncclRedOp_t nccl_op(ReduceOp reduce_op) {
  constexpr ncclRedOp_t ops[] = {ncclSum, ncclProd, ncclMax, ncclMin};
  return ops[static_cast<int>(reduce_op)];
}

const std::byte* at(const void* base, std::size_t offset) {
  return static_cast<const std::byte*>(base) + offset;
}

class NcclCommunicator final : public Communicator {
 public:
  NcclCommunicator(CudaDevice& device, NcclGroup team) : device_(device), team_(std::move(team)) {}
  ~NcclCommunicator() override { abandon(); }

  void connect() override {
    if (team_.size == 1) return;
    choose({});
    connected_session();
  }

  void reduce(std::span<const Reducing> items, Group group) override {
    choose(group);
    for (const Reducing& item : items) {
      const std::size_t element = size_of(item.dtype);
      for_each_chunk(item.count * element, [&](std::size_t first, std::size_t bytes) {
        const auto count = static_cast<std::int64_t>(bytes / element);
        if (team_.compresses && item.may_be_compressed())
          return reduce_compressed(item, first, count);
        reduce_chunk(item, at(item.send, first), claim(item.receive, first, bytes), count);
      });
    }
    finish_round();
  }

  void gather(std::span<const Gathering> items, Group group) override {
    choose(group);
    for (const Gathering& item : items) {
      const std::size_t total = std::reduce(item.bytes.begin(), item.bytes.end());
      const std::size_t each = item.bytes[0];
      if (total <= round_bytes && std::ranges::count(item.bytes, each) == group_.size) {
        if (total > 0) gather_equal(item.send, claim(item.receive, 0, total), each);
        continue;
      }
      std::size_t start = 0;
      for (int root = 0; root < group_.size; start += item.bytes[root++]) {
        for_each_chunk(item.bytes[root], [&](std::size_t first, std::size_t bytes) {
          void* receive = claim(item.receive, start + first, bytes);
          const bool own = group_.rank_at(root) == team_.rank;
          broadcast(own ? at(item.send, first) : receive, receive, bytes, root);
        });
      }
    }
    finish_round();
  }

  void transfer(std::span<const Sending> sends, std::span<const Receiving> receives) override {
    choose({});
    for (const Sending& send : sends) {
      if (send.bytes == 0) continue;
      round_.calls.emplace_back([send, stream = stream()](ncclComm_t comm) {
        return nccl().ncclSend(send.data, send.bytes, ncclUint8, send.to, comm, stream);
      });
    }
    for (const Receiving& receive : receives) {
      if (receive.bytes == 0) continue;
      round_.calls.emplace_back([receive, stream = stream()](ncclComm_t comm) {
        return nccl().ncclRecv(receive.data, receive.bytes, ncclUint8, receive.from, comm, stream);
      });
    }
    finish_round();
  }

  void poll() override {
    for (const NcclSession& session : sessions_) session.ready();
  }

  void abandon() noexcept override {
    std::vector<NcclSession*> all;
    all.reserve(sessions_.size());
    for (NcclSession& session : sessions_) all.push_back(&session);
    NcclSession::abort_together(all);
    sessions_.clear();
    device_.await_collectives_by({});
    round_ = {};
  }

 private:
  struct Fixup {
    CudaDevice::Kernel kernel;
    std::array<void*, 2> buffers;
  };
  struct Round {
    std::vector<Fixup> before;
    std::vector<NcclSession::Call> calls;
    std::vector<Fixup> after;
    std::vector<std::shared_ptr<void>> old_scratch;
    std::size_t bytes = 0;
  };

  static void for_each_chunk(std::size_t total, const auto& body) {
    for (std::size_t first = 0; first < total; first += round_bytes) {
      body(first, std::min(round_bytes, total - first));
    }
  }

  void choose(Group group) { group_ = group.within(team_.size); }

  NcclSession& connected_session() {
    const auto found = std::ranges::find(sessions_, group_, &NcclSession::members);
    if (found != sessions_.end()) return *found;
    device_.await_collectives();  // Setting up allocates.
    sessions_.emplace_back(device_.context(), team_, group_).connect();
    return sessions_.back();
  }

  // Makes room in the round, and says where the result goes.
  void* claim(void* receive, std::size_t offset, std::size_t bytes) {
    if (round_.bytes + bytes > round_bytes) finish_round();
    const std::size_t start =
        std::exchange(round_.bytes, round_.bytes + round_up(bytes, alignment));
    if (receive) return static_cast<std::byte*>(receive) + offset;
    if (round_.bytes > scratch_bytes_) {
      round_.old_scratch.push_back(scratch_);
      scratch_ = device_.allocate(std::bit_ceil(round_.bytes));
      scratch_bytes_ = std::bit_ceil(round_.bytes);
    }
    return static_cast<std::byte*>(scratch_.get()) + start;
  }

  Fixup fixup(KernelCall call, const void* from, void* to) {
    return {device_.load(std::move(call)), {const_cast<void*>(from), to}};
  }

  // NCCL cannot tell hosts apart for us, so this holds for the GPUs of one host too.
  void reduce_compressed(const Reducing& item, std::size_t first, std::int64_t count) {
    void* halves = claim(nullptr, 0, count * sizeof(std::uint16_t));
    void* receive = static_cast<std::byte*>(item.receive) + first;
    round_.before.push_back(fixup(to_bfloat16(count), at(item.send, first), halves));
    round_.calls.emplace_back([=, stream = stream()](ncclComm_t comm) {
      return nccl().ncclAllReduce(halves, halves, count, ncclBfloat16, ncclSum, comm, stream);
    });
    round_.after.push_back(fixup(from_bfloat16(count), halves, receive));
    if (item.average)
      round_.after.push_back(fixup(divide(DType::f32, count, group_.size), receive, receive));
  }

  void reduce_chunk(const Reducing& item, const void* send, void* receive, std::int64_t count) {
    DType dtype = item.dtype;
    if (is_float(dtype) && (item.reduce_op == ReduceOp::max || item.reduce_op == ReduceOp::min)) {
      dtype = dtype == DType::f32 ? DType::i32 : DType::i64;
      round_.before.push_back(fixup(reorder(dtype, count, item.reduce_op, true), send, receive));
      round_.after.push_back(fixup(reorder(dtype, count, item.reduce_op, false), receive, receive));
      send = receive;
    }
    if (item.average)
      round_.after.push_back(fixup(divide(dtype, count, group_.size), receive, receive));
    round_.calls.emplace_back(
        [=, op = nccl_op(item.reduce_op), stream = stream()](ncclComm_t comm) {
          return nccl().ncclAllReduce(send, receive, count, nccl_type(dtype), op, comm, stream);
        });
  }

  void gather_equal(const void* send, void* receive, std::size_t each) {
    round_.calls.emplace_back([=, stream = stream()](ncclComm_t comm) {
      return nccl().ncclAllGather(send, receive, each, ncclUint8, comm, stream);
    });
  }

  void broadcast(const void* send, void* receive, std::size_t bytes, int root) {
    round_.calls.emplace_back([=, stream = stream()](ncclComm_t comm) {
      return nccl().ncclBroadcast(send, receive, bytes, ncclUint8, root, comm, stream);
    });
  }

  void finish_round() {
    const Round round = std::exchange(round_, {});
    if (round.calls.empty()) return;
    NcclSession& session = connected_session();
    for (const auto& [kernel, buffers] : round.before) {
      device_.launch(kernel, buffers, Stream::collective);
    }
    device_.await_collectives_by([this] { await_lane(); });
    session.issue(round.calls);
    for (const auto& [kernel, buffers] : round.after) {
      device_.launch(kernel, buffers, Stream::collective);
    }
  }

  void await_lane() {
    team_.watched([this](const NcclGroup::Poll& poll_ranks) {
      device_.lanes().wait(Stream::collective, [&] {
        poll_ranks();
        poll();
      });
    });
  }

  CUstream stream() const { return device_.lanes()[Stream::collective]; }

  CudaDevice& device_;
  NcclGroup team_;
  std::deque<NcclSession> sessions_;  // One for each group that has been used.
  Group group_;                       // Of the collective at hand.
  Round round_;
  std::shared_ptr<void> scratch_;
  std::size_t scratch_bytes_ = 0;
};

}  // namespace

std::unique_ptr<Communicator> open_nccl_communicator(CudaDevice& device, const NcclGroup& group) {
  nccl();
  // Sums made in the NVLink switch vary from call to call.
  if (device.options().deterministic) setenv("NCCL_NVLS_ENABLE", "0", 0);
  return std::make_unique<NcclCommunicator>(device, group);
}

}  // namespace tutti::detail::cuda
