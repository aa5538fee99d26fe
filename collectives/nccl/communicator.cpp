// NCCL offers all-reduce, all-gather and broadcast with equal counts on all ranks. This file builds
// the rest of the Communicator interface from those:
// - A gather of unequal sizes is one broadcast from each rank that has bytes.
// - No rank knows which others want a result, so one that does not receives it into scratch memory.
// - bool travels as u8, and an average is a sum followed by a division.
// - NCCL's max and min drop NaN, so floats travel as integers that sort alike, with NaN winning.

#include <algorithm>
#include <array>
#include <bit>
#include <cstdlib>
#include <deque>
#include <numeric>
#include <utility>
#include <vector>

#include "collectives/nccl/comm_handle.hpp"
#include "collectives/nccl/pre_post_ops.hpp"
#include "core/shape.hpp"
#include "device/cuda/device.hpp"

namespace tutti::detail::cuda {
namespace {

// All ranks cut items alike into rounds of this size, which bounds the scratch memory.
constexpr std::size_t round_bytes = 64 << 20;

ncclDataType_t nccl_type(DType dtype) {
  return by_dtype(dtype, ncclUint8, ncclUint8, ncclInt32, ncclInt64, ncclFloat32, ncclFloat64,
                  ncclBfloat16, ncclFloat16);
}

ncclRedOp_t nccl_op(ReduceOp reduce_op) {
  constexpr ncclRedOp_t ops[] = {ncclSum, ncclProd, ncclMax, ncclMin};
  return ops[static_cast<int>(reduce_op)];
}

const std::byte* at(const void* base, std::size_t offset) {
  return static_cast<const std::byte*>(base) + offset;
}

// Whether this NCCL has NCCL_LAUNCH_ORDER_IMPLICIT, which came in 2.26.
bool has_implicit_order() {
  int version = 0;
  nccl().ncclGetVersion(&version);
  return version >= 22600;
}

class NcclCommunicator final : public Communicator {
 public:
  NcclCommunicator(CudaDevice& device, NcclBootstrap bootstrap)
      : device_(device), bootstrap_(std::move(bootstrap)) {}
  ~NcclCommunicator() override { abandon(); }

  void connect() override {
    if (bootstrap_.size == 1) return;
    choose({});
    connected_comm();
  }

  void reduce(std::span<const ReduceItem> items, Group group) override {
    reduce_on(Stream::collective, items, group);
  }
  void reduce_in_background(std::span<const ReduceItem> items, Group group) override {
    reduce_on(orders_communicators_ ? Stream::background : Stream::collective, items, group);
  }

  void reduce_on(Stream stream, std::span<const ReduceItem> items, Group group) {
    choose(group, stream);
    for (const ReduceItem& item : items) {
      const std::size_t element = size_of(item.dtype);
      for_each_chunk(item.count * element, [&](std::size_t first, std::size_t bytes) {
        const auto count = static_cast<std::int64_t>(bytes / element);
        if (bootstrap_.compresses && item.may_be_compressed())
          return reduce_compressed(item, first, count);
        reduce_chunk(item, at(item.send, first), claim(item.receive, first, bytes), count);
      });
    }
    finish_round();
  }

  void gather(std::span<const GatherItem> items, Group group) override {
    choose(group);
    for (const GatherItem& item : items) {
      const std::size_t total = std::reduce(item.bytes.begin(), item.bytes.end());
      const std::size_t each = item.bytes[0];
      if (total <= round_bytes && std::ranges::count(item.bytes, each) == group_.size) {
        if (total > 0)
          add_call(nccl().ncclAllGather, item.send, claim(item.receive, 0, total), each, ncclUint8);
        continue;
      }
      std::size_t start = 0;
      for (int root = 0; root < group_.size; start += item.bytes[root++]) {
        for_each_chunk(item.bytes[root], [&](std::size_t first, std::size_t bytes) {
          void* receive = claim(item.receive, start + first, bytes);
          const bool own = group_.rank_at(root) == bootstrap_.rank;
          const void* send = own ? at(item.send, first) : receive;
          add_call(nccl().ncclBroadcast, send, receive, bytes, ncclUint8, root);
        });
      }
    }
    finish_round();
  }

  void transfer(std::span<const SendItem> sends, std::span<const ReceiveItem> receives) override {
    choose({});
    for (const auto& [to, data, bytes] : sends) {
      if (bytes > 0) add_call(nccl().ncclSend, data, bytes, ncclUint8, to);
    }
    for (const auto& [from, data, bytes] : receives) {
      if (bytes > 0) add_call(nccl().ncclRecv, data, bytes, ncclUint8, from);
    }
    finish_round();
  }

  void poll() override {
    for (const Lane& lane : lanes_) {
      for (const NcclCommHandle& comm : lane.comms) comm.ready();
    }
  }

  void abandon() noexcept override {
    std::vector<NcclCommHandle*> all;
    for (Lane& lane : lanes_) {
      for (NcclCommHandle& comm : lane.comms) all.push_back(&comm);
    }
    NcclCommHandle::abort_together(all);
    for (Lane& lane : lanes_) lane.comms.clear();
    device_.await_collectives_by({});
    round_ = {};
  }

 private:
  // NCCL runs the calls of one communicator in order, so each stream has communicators of its own.
  // Those could deadlock each other, unless NCCL starts their kernels in the order of the calls.
  struct Lane {
    Stream stream;
    std::deque<NcclCommHandle> comms{};  // One for each group that has been used.
    std::shared_ptr<void> scratch{};
    std::size_t scratch_bytes = 0;
  };
  struct PrePostOp {
    CudaDevice::Kernel kernel;
    std::array<void*, 2> buffers;
  };
  // What is queued together: some kernels, then one NCCL group of calls, then more kernels.
  struct Round {
    std::vector<PrePostOp> before;
    std::vector<NcclCommHandle::Call> calls;
    std::vector<PrePostOp> after;
    std::vector<std::shared_ptr<void>> old_scratch;  // Outgrown, but still used by this round.
    std::size_t bytes = 0;
  };

  static void for_each_chunk(std::size_t total, const auto& body) {
    for (std::size_t first = 0; first < total; first += round_bytes) {
      body(first, std::min(round_bytes, total - first));
    }
  }

  void choose(Group group, Stream stream = Stream::collective) {
    group_ = group.within(bootstrap_.size);
    lane_ = &*std::ranges::find(lanes_, stream, &Lane::stream);
  }

  NcclCommHandle& connected_comm() {
    const auto found = std::ranges::find(lane_->comms, group_, &NcclCommHandle::members);
    if (found != lane_->comms.end()) return *found;
    device_.await_collectives();  // Setting up NCCL allocates GPU memory.
    lane_->comms.emplace_back(device_.context(), bootstrap_, group_).connect();
    return lane_->comms.back();
  }

  // Makes room for `bytes` in the round, first finishing the round if it is full. Returns where the
  // result goes: `offset` bytes into `receive` or, if that is null, into scratch memory.
  void* claim(void* receive, std::size_t offset, std::size_t bytes) {
    if (round_.bytes + bytes > round_bytes) finish_round();
    const std::size_t start =
        std::exchange(round_.bytes, round_.bytes + round_up(bytes, alignment));
    if (receive) return static_cast<std::byte*>(receive) + offset;
    if (round_.bytes > lane_->scratch_bytes) {
      round_.old_scratch.push_back(lane_->scratch);
      lane_->scratch = device_.allocate(std::bit_ceil(round_.bytes));
      lane_->scratch_bytes = std::bit_ceil(round_.bytes);
    }
    return static_cast<std::byte*>(lane_->scratch.get()) + start;
  }

  void add_kernel(std::vector<PrePostOp>& list, KernelCall call, const void* from, void* to) {
    list.push_back({device_.load(std::move(call)), {const_cast<void*>(from), to}});
  }

  // Adds an NCCL call to the round. Each takes the communicator and the stream as its last
  // arguments.
  void add_call(auto function, auto... arguments) {
    round_.calls.emplace_back(
        [=, stream = stream()](ncclComm_t comm) { return function(arguments..., comm, stream); });
  }

  // NCCL does not show which links cross hosts, so the GPUs of one host compress too.
  void reduce_compressed(const ReduceItem& item, std::size_t first, std::int64_t count) {
    void* halves = claim(nullptr, 0, count * sizeof(std::uint16_t));
    void* receive = static_cast<std::byte*>(item.receive) + first;
    add_kernel(round_.before, to_bfloat16(count), at(item.send, first), halves);
    add_call(nccl().ncclAllReduce, halves, halves, count, ncclBfloat16, ncclSum);
    add_kernel(round_.after, from_bfloat16(count), halves, receive);
    if (item.average)
      add_kernel(round_.after, divide(DType::f32, count, group_.size), receive, receive);
  }

  void reduce_chunk(const ReduceItem& item, const void* send, void* receive, std::int64_t count) {
    DType dtype = item.dtype;
    if (is_float(dtype) && (item.reduce_op == ReduceOp::max || item.reduce_op == ReduceOp::min)) {
      dtype = f32_or_f64(dtype, DType::i32, DType::i64);
      add_kernel(round_.before, reorder(dtype, count, item.reduce_op, true), send, receive);
      add_kernel(round_.after, reorder(dtype, count, item.reduce_op, false), receive, receive);
      send = receive;
    }
    add_call(nccl().ncclAllReduce, send, receive, count, nccl_type(dtype), nccl_op(item.reduce_op));
    if (item.average) add_kernel(round_.after, divide(dtype, count, group_.size), receive, receive);
  }

  void finish_round() {
    const Round round = std::exchange(round_, {});
    if (round.calls.empty()) return;
    NcclCommHandle& comm = connected_comm();
    for (const PrePostOp& op : round.before) device_.launch(op.kernel, op.buffers, lane_->stream);
    device_.await_collectives_by([this] { await_stream(); });
    comm.issue(round.calls);
    for (const PrePostOp& op : round.after) device_.launch(op.kernel, op.buffers, lane_->stream);
  }

  // Waits for both streams, and throws if another rank fails or is lost meanwhile.
  void await_stream() {
    bootstrap_.wait_polling([this](const NcclBootstrap::Poll& poll_ranks) {
      for (const Lane& lane : lanes_) {
        device_.streams().wait(lane.stream, [&] {
          poll_ranks();
          poll();
        });
      }
    });
  }

  CUstream stream() const { return device_.streams()[lane_->stream]; }

  CudaDevice& device_;
  NcclBootstrap bootstrap_;
  bool orders_communicators_ = has_implicit_order();
  std::array<Lane, 2> lanes_{{{Stream::collective}, {Stream::background}}};
  // Those of the current collective.
  Lane* lane_ = nullptr;
  Group group_;
  Round round_;
};

}  // namespace

}  // namespace tutti::detail::cuda

namespace tutti::detail {

std::unique_ptr<Communicator> open_nccl_communicator(Device& device,
                                                     const NcclBootstrap& bootstrap) {
  auto& gpu = dynamic_cast<cuda::CudaDevice&>(device);
  cuda::nccl();  // Loads the library now, so that a missing one is reported here.
  setenv("NCCL_LAUNCH_ORDER_IMPLICIT", "1", 0);
  // Sums made in the NVLink switch vary from call to call.
  if (gpu.options().deterministic) setenv("NCCL_NVLS_ENABLE", "0", 0);
  return std::make_unique<cuda::NcclCommunicator>(gpu, bootstrap);
}

}  // namespace tutti::detail
