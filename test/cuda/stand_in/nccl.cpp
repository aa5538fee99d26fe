// The stand-in for NCCL, which works across processes. For each collective, every rank sends every
// other a description of its call and then its data, so calls that do not match are caught.
#include <fcntl.h>
#include <nccl.h>
#include <sys/mman.h>
#include <unistd.h>

#include <algorithm>
#include <bit>
#include <cmath>
#include <cstdio>
#include <cstring>
#include <deque>
#include <map>
#include <utility>

#include "core/descriptor.hpp"
#include "test/cuda/stand_in/fabric.hpp"
#include "test/cuda/stand_in/machine.hpp"

namespace stand_in {
namespace {

using tutti::detail::Descriptor;

enum class Kind : std::size_t { all_reduce, all_gather, broadcast, send, receive };

struct Signature {
  Kind kind;
  std::size_t count, type, op, root;  // For a send or a receive, `root` is the peer.
};

struct Call {
  Signature signature;
  const void* send;
  void* receive;
  ncclComm_t comm;
  CUstream stream;
};

// What outlives the handle, for the work that is still queued.
struct Link {
  std::shared_ptr<Fabric> fabric;
  CUcontext context;
  int rank, size;
  ncclResult_t error = ncclSuccess;
  bool aborted = false;
};

}  // namespace
}  // namespace stand_in

struct ncclComm {
  std::shared_ptr<stand_in::Link> link;
  stand_in::Descriptor file;  // Rank 0 keeps the fabric's name alive.
  bool connected = false;
  std::vector<stand_in::Call> held;  // Accepted, but not yet on their stream.
  bool asked = false;
};

namespace stand_in {
namespace {

thread_local int group_depth = 0;
thread_local std::vector<Call> group;
thread_local bool group_aborts = false;
auto& links = *new std::map<ncclComm_t, std::weak_ptr<Link>>;  // Of the live communicators.
auto& unused_ids = *new std::map<std::string, Descriptor>;

struct Bfloat16 {
  std::uint16_t bits;
};

template <class Body>
auto with_type(std::size_t type, const Body& body) {
  switch (type) {
    case ncclUint8: return body(std::uint8_t{});
    case ncclInt32: return body(std::int32_t{});
    case ncclInt64: return body(std::int64_t{});
    case ncclFloat32: return body(float{});
    case ncclFloat64: return body(double{});
    case ncclBfloat16: return body(Bfloat16{});
    default: throw Breach{CUDA_ERROR_INVALID_VALUE, "this NCCL type is not played"};
  }
}

// Like the real one, this drops NaN from max and min.
template <class T>
T combine(std::size_t op, T a, T b) {
  using Wide = std::conditional_t<std::is_integral_v<T>, std::uint64_t, T>;
  if (op == ncclSum) return static_cast<T>(static_cast<Wide>(a) + static_cast<Wide>(b));
  if (op == ncclProd) return static_cast<T>(static_cast<Wide>(a) * static_cast<Wide>(b));
  require(op == ncclMax || op == ncclMin, "this NCCL op is not played");
  if (std::isnan(a) || std::isnan(b)) return std::isnan(a) ? b : a;
  return op == ncclMax ? std::max(a, b) : std::min(a, b);
}

Bfloat16 combine(std::size_t op, Bfloat16 a, Bfloat16 b) {
  const auto widened = [](Bfloat16 x) { return std::bit_cast<float>(std::uint32_t{x.bits} << 16); };
  const auto bits = std::bit_cast<std::uint32_t>(combine(op, widened(a), widened(b)));
  return {static_cast<std::uint16_t>((bits + 0x7FFF + (bits >> 16 & 1)) >> 16)};
}

// One call, as it runs.
class Exchange {
 public:
  Exchange(const Call& call, std::shared_ptr<Link> link)
      : call_(call),
        link_(std::move(link)),
        bytes_(call.signature.count *
               with_type(call.signature.type, [](auto element) { return sizeof element; })) {}

  long bytes() const { return static_cast<long>(bytes_); }

  bool step() {
    if (link_->aborted) return true;
    if (link_->error != ncclSuccess) return false;  // It hangs until the abort.
    if (peers_.empty()) start();
    bool complete = true;
    for (int rank = 0; rank < link_->size; ++rank) complete &= talk_to(rank);
    if (complete) finish();
    return complete;
  }

 private:
  struct Peer {
    std::vector<std::byte> message;
    std::size_t sent = 0, received = 0;
  };

  bool gives(int rank) const {
    return call_.signature.kind != Kind::broadcast || std::cmp_equal(rank, call_.signature.root);
  }

  void start() {
    for (int rank = 0; rank < link_->size; ++rank) {
      peers_.push_back({std::vector<std::byte>(sizeof(Signature) + (gives(rank) ? bytes_ : 0))});
    }
    std::byte* own = peers_[link_->rank].message.data();
    std::memcpy(own, &call_.signature, sizeof(Signature));
    if (!gives(link_->rank)) return;
    std::memcpy(own + sizeof(Signature), resolve(link_->context, call_.send, bytes_), bytes_);
  }

  bool talk_to(int rank) {
    if (rank == link_->rank) return true;
    auto& [message, sent, received] = peers_[rank];
    const std::span own(peers_[link_->rank].message);
    sent += link_->fabric->pipes[link_->rank][rank].write(own.subspan(sent));
    received += link_->fabric->pipes[rank][link_->rank].read(std::span(message).subspan(received));
    if (received >= sizeof(Signature) &&
        std::memcmp(message.data(), own.data(), sizeof(Signature)) != 0) {
      report({CUDA_ERROR_UNKNOWN, "the ranks' collectives do not match"});
      link_->error = ncclInvalidUsage;
      return false;
    }
    return sent == own.size() && received == message.size();
  }

  void finish() {
    const auto [kind, count, type, op, root] = call_.signature;
    const auto data = [&](std::size_t rank) { return &peers_[rank].message[sizeof(Signature)]; };
    const std::size_t parts = kind == Kind::all_gather ? link_->size : 1;
    std::byte* out = resolve(link_->context, call_.receive, parts * bytes_);
    for (std::size_t part = 0; part < parts; ++part) {
      std::memcpy(out + part * bytes_, data(root + part), bytes_);
    }
    if (kind != Kind::all_reduce) return;
    with_type(type, [&, count = count, op = op]<class T>(T) {
      auto* totals = reinterpret_cast<T*>(out);
      for (int rank = 1; rank < link_->size; ++rank) {
        const auto* values = reinterpret_cast<const T*>(data(rank));
        for (std::size_t i = 0; i < count; ++i) totals[i] = combine(op, totals[i], values[i]);
      }
    });
  }

  Call call_;
  std::shared_ptr<Link> link_;
  std::size_t bytes_;
  std::vector<Peer> peers_;
};

// The sends and receives of one group, which progress together. A send ends only once it is read.
class Messages {
 public:
  Messages(const std::vector<Call>& calls, std::shared_ptr<Link> link) : link_(std::move(link)) {
    for (const Call& call : calls)
      queues_[{call.signature.kind, call.signature.root}].push_back({call, {}});
  }

  bool step() {
    if (link_->aborted) return true;
    bool complete = true;
    for (auto& [key, queue] : queues_) {
      while (link_->error == ncclSuccess && !queue.empty() && advance(queue.front()))
        queue.pop_front();
      complete &= queue.empty();
    }
    return complete;
  }

 private:
  struct Message {
    Call call;
    Signature header;
    std::size_t done = 0;
  };

  bool advance(Message& message) {
    auto& [call, header, done] = message;
    const auto [kind, count, type, op, peer] = call.signature;
    const Signature due{Kind::send, count, type, 0, 0};
    const std::size_t bytes = count * with_type(type, [](auto element) { return sizeof element; });
    const bool sends = kind == Kind::send;
    auto& pipes = link_->fabric->pipes;
    Pipe& pipe = sends ? pipes[link_->rank][peer] : pipes[peer][link_->rank];
    const auto move = [&](std::span<std::byte> rest) {
      done += sends ? pipe.write(rest) : pipe.read(rest);
    };
    if (sends) header = due;
    if (done < sizeof header) move(std::as_writable_bytes(std::span(&header, 1)).subspan(done));
    if (done < sizeof header) return false;
    if (std::memcmp(&header, &due, sizeof due) != 0) {
      report({CUDA_ERROR_UNKNOWN, "a send and its receive do not match"});
      link_->error = ncclInvalidUsage;
      return false;
    }
    const std::span data(resolve(link_->context, sends ? call.send : call.receive, bytes), bytes);
    move(data.subspan(done - sizeof header));
    return done == sizeof header + bytes && (!sends || pipe.empty());
  }

  std::shared_ptr<Link> link_;
  std::map<std::pair<Kind, std::size_t>, std::deque<Message>> queues_;
};

void put_on_streams(std::vector<Call> calls, const std::shared_ptr<Link>& link) {
  const auto is_message = [](const Call& call) { return call.signature.kind >= Kind::send; };
  if (std::ranges::any_of(calls, is_message)) {
    require(std::ranges::all_of(calls, is_message), "a mixed group is not played");
    return enqueue_collective(
        calls[0].stream, [messages = Messages(calls, link)]() mutable { return messages.step(); });
  }
  *stand_in_count("nccl groups") += calls.empty() ? 0 : 1;
  for (const Call& call : calls) {
    Exchange exchange(call, link);
    const Cost cost{.reduced_bytes =
                        call.signature.kind == Kind::all_reduce ? exchange.bytes() : 0};
    enqueue_collective(call.stream, [exchange]() mutable { return exchange.step(); }, cost);
  }
}

ncclResult_t guarded(ncclResult_t success, const std::function<void()>& body) {
  return call(body) == CUDA_SUCCESS ? success : ncclInvalidUsage;
}

ncclResult_t accept(const Call& call) {
  ncclGroupStart();
  const ncclResult_t result = guarded(ncclSuccess, [&] {
    const ncclComm& comm = Handles<ncclComm>::get(call.comm);
    require(comm.connected && comm.held.empty(), "a communicator is used while it is in progress");
    require(live_stream(call.stream).context == comm.link->context,
            "a stream is not on the communicator's GPU");
    require(!call.stream->capture, "collectives in a capture are not played");
    require(std::cmp_less(call.signature.root, comm.link->size), "a root or peer is no rank");
    if (call.signature.count > 0) group.push_back(call);
  });
  const ncclResult_t ended = ncclGroupEnd();
  return result == ncclSuccess ? ended : result;
}

void connect(ncclComm& comm) {
  Link& link = *comm.link;
  std::set<int> gpus;
  for (int rank = 0; rank < link.size; ++rank) {
    if (link.fabric->gpus[rank] == 0) return;
    gpus.insert(link.fabric->gpus[rank]);
  }
  comm.connected = true;
  if (std::ssize(gpus) == link.size) return;
  report({CUDA_ERROR_UNKNOWN, "two ranks of a communicator share a GPU"});
  link.error = ncclInvalidUsage;
}

}  // namespace
}  // namespace stand_in

using namespace stand_in;

// The version may be set, so that hosts can differ in it.
ncclResult_t ncclGetVersion(int* version) {
  const char* chosen = std::getenv("TUTTI_STAND_IN_NCCL_VERSION");
  *version = chosen ? std::atoi(chosen) : NCCL_VERSION_CODE;
  return ncclSuccess;
}

const char* ncclGetErrorString(ncclResult_t /*result*/) { return "an error of the stand-in NCCL"; }
const char* ncclGetLastError(ncclComm_t /*comm*/) { return "see its message"; }

// The id is a path to a memfd, so a killed rank leaves nothing behind.
ncclResult_t ncclGetUniqueId(ncclUniqueId* id) {
  return guarded(ncclSuccess, [&] {
    Descriptor file(memfd_create("stand-in NCCL", MFD_CLOEXEC));
    require(file && ftruncate(file.get(), sizeof(Fabric)) == 0, "no memory for a communicator");
    std::snprintf(id->internal, sizeof id->internal, "/proc/%d/fd/%d", getpid(), file.get());
    unused_ids[id->internal] = std::move(file);
  });
}

ncclResult_t ncclCommInitRankConfig(ncclComm_t* comm, int size, ncclUniqueId id, int rank,
                                    ncclConfig_t* config) {
  const std::string path(id.internal, strnlen(id.internal, sizeof id.internal));
  const Descriptor file(open(path.c_str(), O_RDWR | O_CLOEXEC));
  void* memory = mmap(nullptr, sizeof(Fabric), PROT_READ | PROT_WRITE, MAP_SHARED, file.get(), 0);
  if (memory == MAP_FAILED) return ncclRemoteError;  // Rank 0 has given up already.
  const std::shared_ptr<Fabric> fabric(static_cast<Fabric*>(memory),
                                       [](Fabric* mapped) { munmap(mapped, sizeof(Fabric)); });
  return guarded(ncclInProgress, [&] {
    require(config && config->blocking == 0, "a blocking communicator cannot be aborted safely");
    require(rank >= 0 && rank < size && size <= Fabric::most_ranks, "a bad rank or size");
    // Ranks that claim to be on different hosts may have the same GPU.
    const char* host = std::getenv("NCCL_HOSTID");
    const auto elsewhere = static_cast<int>(host ? std::hash<std::string>{}(host) % 65521 : 0);
    require(fabric->gpus[rank].exchange(physical_gpu(current()) + 1 + 16 * elsewhere) == 0,
            "an id is used twice");
    *comm = Handles<ncclComm>::add(ncclComm());
    (*comm)->link = std::make_shared<Link>(Link{fabric, current(), rank, size});
    links[*comm] = (*comm)->link;
    if (auto entry = unused_ids.extract(path)) (*comm)->file = std::move(entry.mapped());
  });
}

// Only this makes progress, and never at the first asking.
ncclResult_t ncclCommGetAsyncError(ncclComm_t handle, ncclResult_t* state) {
  return guarded(ncclSuccess, [&] {
    ncclComm& comm = Handles<ncclComm>::get(handle);
    if (std::exchange(comm.asked, true)) {
      if (!comm.connected) connect(comm);
      put_on_streams(std::exchange(comm.held, {}), comm.link);
    }
    const bool busy = !comm.connected || !comm.held.empty();
    *state = busy ? ncclInProgress : comm.link->error;
  });
}

ncclResult_t ncclCommAbort(ncclComm_t comm) {
  ncclGroupStart();
  const ncclResult_t result = guarded(ncclSuccess, [&] {
    Handles<ncclComm>::get(comm).link->aborted = true;
    Handles<ncclComm>::remove(comm);
    links.erase(comm);
    group_aborts = true;
  });
  const ncclResult_t ended = ncclGroupEnd();
  return result == ncclSuccess ? ended : result;
}

ncclResult_t ncclGroupStart() {
  ++group_depth;
  return ncclSuccess;
}

ncclResult_t ncclGroupEnd() {
  return guarded(group_depth > 1 ? ncclSuccess : ncclInProgress, [&] {
    require(group_depth > 0, "ncclGroupEnd without ncclGroupStart");
    if (--group_depth > 0) return;
    // Queued work shares its communicator's link. An abort waits for all of that.
    const auto is_busy = [](const auto& entry) { return entry.second.use_count() > 1; };
    require(!std::exchange(group_aborts, false) || std::ranges::none_of(links, is_busy),
            "an abort waits for another communicator's collective, for ever if a peer has died");
    for (const Call& call : std::exchange(group, {})) {
      call.comm->held.push_back(call);
      call.comm->asked = false;
    }
  });
}

ncclResult_t ncclAllReduce(const void* send, void* receive, size_t count, ncclDataType_t type,
                           ncclRedOp_t op, ncclComm_t comm, cudaStream_t stream) {
  return accept({{Kind::all_reduce, count, type, op, 0}, send, receive, comm, stream});
}

ncclResult_t ncclAllGather(const void* send, void* receive, size_t count, ncclDataType_t type,
                           ncclComm_t comm, cudaStream_t stream) {
  return accept({{Kind::all_gather, count, type, 0, 0}, send, receive, comm, stream});
}

ncclResult_t ncclBroadcast(const void* send, void* receive, size_t count, ncclDataType_t type,
                           int root, ncclComm_t comm, cudaStream_t stream) {
  const Signature signature{Kind::broadcast, count, type, 0, static_cast<std::size_t>(root)};
  return accept({signature, send, receive, comm, stream});
}

ncclResult_t ncclSend(const void* data, size_t count, ncclDataType_t type, int peer,
                      ncclComm_t comm, cudaStream_t stream) {
  const Signature signature{Kind::send, count, type, 0, static_cast<std::size_t>(peer)};
  return accept({signature, data, nullptr, comm, stream});
}

ncclResult_t ncclRecv(void* data, size_t count, ncclDataType_t type, int peer, ncclComm_t comm,
                      cudaStream_t stream) {
  const Signature signature{Kind::receive, count, type, 0, static_cast<std::size_t>(peer)};
  return accept({signature, nullptr, data, comm, stream});
}
