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

ncclRedOp_t nccl_op(Fold fold) {
  constexpr ncclRedOp_t ops[] = {ncclSum, ncclProd, ncclMax, ncclMin};
  return ops[static_cast<int>(fold)];
}

// Maps the bits of floats to integers in the same order, and, being its own inverse, back. Every
// NaN becomes `winner`, the largest or least integer, which maps back to a NaN.
KernelCall reorder(DType bits, std::int64_t count, Fold fold, bool keep_nan) {
  const std::int64_t infinity = bits == DType::i32 ? 0x7F800000 : 0x7FF0000000000000;
  const Fold opposite = fold == Fold::max ? Fold::min : Fold::max;
  const Number magnitude = identity(Fold::min, bits);
  return KernelBuilder("reorder_floats")
      .type("T", bits)
      .pointer("const T* in", 0)
      .pointer("T* out", 1)
      .integer("count", count)
      .number("magnitude", bits, magnitude)
      .number("limit", bits, keep_nan ? Number(infinity) : magnitude)
      .number("winner", bits, identity(opposite, bits))
      .finish(R"(
  EACH(i64, e, count) {
    const T x = in[e];
    out[e] = (x & magnitude) > limit ? winner : x < 0 ? x ^ magnitude : x;
  })",
              blocks_for(count));
}

KernelCall divide(DType dtype, std::int64_t count, int ranks) {
  return KernelBuilder("average")
      .type("T", dtype)
      .pointer("const T* in", 0)
      .pointer("T* out", 1)
      .integer("count", count)
      .number("ranks", dtype, Number(ranks))
      .finish("\n  EACH(i64, e, count) out[e] = in[e] / ranks;", blocks_for(count));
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
        reduce_chunk(item, at(item.send, first), claim(item.receive, first, bytes),
                     static_cast<std::int64_t>(bytes / element));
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

  void reduce_chunk(const Reducing& item, const void* send, void* receive, std::int64_t count) {
    const auto fixup = [&](KernelCall call, const void* from) {
      return Fixup{device_.load(std::move(call)), {const_cast<void*>(from), receive}};
    };
    DType dtype = item.dtype;
    if (is_float(dtype) && (item.fold == Fold::max || item.fold == Fold::min)) {
      dtype = dtype == DType::f32 ? DType::i32 : DType::i64;
      round_.before.push_back(fixup(reorder(dtype, count, item.fold, true), send));
      round_.after.push_back(fixup(reorder(dtype, count, item.fold, false), receive));
      send = receive;
    }
    if (item.average) round_.after.push_back(fixup(divide(dtype, count, group_.size), receive));
    round_.calls.emplace_back([=, op = nccl_op(item.fold), stream = stream()](ncclComm_t comm) {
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
      device_.launch(kernel, buffers, Lane::collective);
    }
    device_.await_collectives_by([this] { await_lane(); });
    session.issue(round.calls);
    for (const auto& [kernel, buffers] : round.after) {
      device_.launch(kernel, buffers, Lane::collective);
    }
  }

  void await_lane() {
    team_.watched([this](const NcclGroup::Poll& poll_ranks) {
      device_.lanes().wait(Lane::collective, [&] {
        poll_ranks();
        poll();
      });
    });
  }

  CUstream stream() const { return device_.lanes()[Lane::collective]; }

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
  if (!nccl_is_installed()) return nullptr;
  // Sums made in the NVLink switch vary from call to call.
  if (device.options().deterministic) setenv("NCCL_NVLS_ENABLE", "0", 0);
  return std::make_unique<NcclCommunicator>(device, group);
}

}  // namespace tutti::detail::cuda
