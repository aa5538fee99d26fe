// The NCCL and the staged communicator against plain loops, on whichever driver is loaded.
#include <doctest/doctest.h>

#include <cmath>
#include <cstring>
#include <deque>
#include <numeric>

#include "collectives/gpu.hpp"
#include "collectives/shared_memory.hpp"
#include "core/message.hpp"
#include "shmem/arena.hpp"
#include "test/cuda/child.hpp"
#include "test/cuda/gpu.hpp"

namespace tutti::test {
namespace {

using namespace detail;
using Bytes = std::vector<std::uint8_t>;

// One process of a team. What goes wrong in it is thrown, and comes back as text.
struct Rank {
  Rank(ControlBlock& control, int own, std::span<std::byte> staging, bool use_nccl, int gpu_index)
      : rank(own),
        size(control.size()),
        mailbox(control, own),
        gpu(gpu_index),
        cpu_comm(open_shared_memory_communicator(mailbox)),
        comm(open_gpu_communicator(*gpu, mailbox, *cpu_comm, staging, use_nccl)) {}

  void begin_command() {
    if (rank == 0) {
      mailbox.post(std::vector<std::string_view>(size));
    } else {
      mailbox.receive();
    }
  }
  void wait() {
    gpu->wait([&] {
      mailbox.check();
      comm->poll();
    });
  }

  int rank, size;
  Mailbox mailbox;
  Gpu gpu;
  std::unique_ptr<Communicator> cpu_comm, comm;
};

// NCCL refuses two ranks on one GPU, unless each claims to be on a host of its own; they then talk
// over sockets. NVIDIA does not support that, but it lets one GPU run real collectives.
bool fakes_hosts() { return std::getenv("TUTTI_TEST_NCCL_FAKE_HOSTS") != nullptr; }

void pose_as_host(int rank) {
  setenv("NCCL_HOSTID", cat("host-", rank).c_str(), 1);
  setenv("NCCL_SOCKET_IFNAME", "lo", 1);
  setenv("NCCL_NET", "Socket", 1);
}

void on_every_kind_of_team(int least, std::size_t staging_bytes,
                           const std::function<void(Rank&)>& body) {
  static const int gpus = static_cast<int>(probe_gpus().gpus.size());
  for (const bool use_nccl : {true, false}) {
    for (int size = least; size <= (use_nccl && !fakes_hosts() ? std::min(gpus, 3) : 3); ++size) {
      CAPTURE(use_nccl);
      CAPTURE(size);
      const Block memory = Arena::instance().allocate(ControlBlock::bytes_for(size));
      const Block staging = Arena::instance().allocate(size * staging_bytes);
      ControlBlock& control =
          ControlBlock::create(memory.get(), size, SpinPolicy::for_team(size, 1));
      std::deque<Child> children;
      for (int own = 0; own < size; ++own) {
        children.emplace_back([&] {
          auto* block = static_cast<std::byte*>(staging.get()) + own * staging_bytes;
          try {
            if (fakes_hosts()) pose_as_host(own);
            Rank rank(control, own, {block, staging_bytes}, use_nccl, use_nccl ? own % gpus : 0);
            rank.begin_command();
            body(rank);
            if (control.lost() < 0) rank.mailbox.barrier();
          } catch (const Error&) {
            control.report_loss(own);
            throw;
          }
          return "";
        });
      }
      for (const Child& child : children) CHECK(child.join() == "");
    }
  }
}

// Small numbers of both signs, so that sums and products are exact. Floats get special values too.
template <class T>
T value_at(int rank, std::size_t i) {
  using Limits = std::numeric_limits<T>;
  if constexpr (std::is_floating_point_v<T>) {
    const T specials[] = {Limits::quiet_NaN(), -Limits::quiet_NaN(), Limits::infinity(),
                          -Limits::infinity()};
    if (i < 12 && std::cmp_equal(i % 3, rank)) return specials[i / 3];
  }
  return static_cast<T>(static_cast<int>((i * 5 + rank * (i / 7 + 1)) % 7) - 3);
}

enum class Receiver { apart, in_place, only_the_last };

template <class T>
void check_reduce(Rank& self, ReduceOp op, bool average, std::size_t count, Receiver receiver) {
  using Stored = std::conditional_t<std::is_same_v<T, bool>, std::uint8_t, T>;
  std::vector<Stored> own(count);
  for (std::size_t i = 0; i < count; ++i) own[i] = value_at<T>(self.rank, i);
  Stored* send = self.gpu.upload(own);
  Stored* receive = receiver == Receiver::in_place ? send : self.gpu.upload(own);
  if (receiver == Receiver::only_the_last && self.rank != self.size - 1) receive = nullptr;

  // As three items, one of them empty.
  const auto third = static_cast<std::int64_t>(count / 3);
  const auto item = [&](std::int64_t first, std::int64_t end) {
    return ReduceItem{
        send + first, receive ? receive + first : nullptr, end - first, dtype_of<T>(), op, average};
  };
  self.comm->reduce(std::array{item(0, third), item(third, third), item(third, count)});
  self.wait();

  const auto same = [](Stored a, Stored b) { return a == b || (std::isnan(a) && std::isnan(b)); };
  if (receive != send && !std::ranges::equal(self.gpu.download(send, count), own, same)) {
    fail("a reduction changed its input");
  }
  if (!receive) return;
  const auto got = self.gpu.download(receive, count);
  for (std::size_t i = 0; i < count; ++i) {
    T expected = value_at<T>(0, i);
    for (int rank = 1; rank < self.size; ++rank) {
      const T next = value_at<T>(rank, i);
      expected =
          with_reduce_op(op, [&](auto which) { return reduce_pair<which()>(expected, next); });
    }
    if (average) expected = static_cast<T>(expected / static_cast<T>(self.size));
    if (same(got[i], expected)) continue;
    fail(name_of(op), " of ", dtype_of<T>(), " at ", i, " is ", +got[i], ", not ", +expected);
  }
}

Bytes bytes_of(int rank, std::size_t count) {
  Bytes bytes(count);
  const std::size_t period = std::min<std::size_t>(count, 251);
  std::iota(bytes.data(), bytes.data() + period, rank * 80);
  for (std::size_t done = period; done < count; done *= 2) {
    std::memcpy(&bytes[done], bytes.data(), std::min(done, count - done));
  }
  return bytes;
}

void check_gather(Rank& self, std::vector<std::size_t> bytes, Receiver receiver) {
  bytes.resize(self.size);
  Bytes expected;
  for (int rank = 0; rank < self.size; ++rank) {
    const Bytes part = bytes_of(rank, bytes[rank]);
    expected.insert(expected.end(), part.begin(), part.end());
  }
  const bool wanted = receiver != Receiver::only_the_last || self.rank == self.size - 1;
  auto* receive = static_cast<std::uint8_t*>(wanted ? self.gpu.allocate(expected.size()) : nullptr);
  std::uint8_t* send = self.gpu.upload(bytes_of(self.rank, bytes[self.rank]));
  if (receiver == Receiver::in_place) {
    std::uint8_t* own = receive + std::reduce(bytes.begin(), bytes.begin() + self.rank);
    self.gpu->copy(own, send, bytes[self.rank], Direction::on_device, Stream::collective);
    send = own;
  }
  self.comm->gather(std::array{GatherItem{bytes[self.rank] > 0 ? send : nullptr, receive, bytes}});
  self.wait();
  if (wanted && self.gpu.download(receive, expected.size()) != expected) {
    fail("a gather of ", bytes, " is wrong");
  }
}

constexpr std::array receivers{Receiver::apart, Receiver::in_place, Receiver::only_the_last};

TEST_CASE("reductions of every dtype, with NaN, averages, and ranks that want no result") {
  on_every_kind_of_team(1, 1024, [](Rank& self) {
    for (const Receiver receiver : receivers) {
      for (const DType dtype :
           {DType::boolean, DType::u8, DType::i32, DType::i64, DType::f32, DType::f64}) {
        with_type(dtype, [&]<class T>(T) {
          for (const ReduceOp op : {ReduceOp::sum, ReduceOp::prod, ReduceOp::max, ReduceOp::min}) {
            if (sizeof(T) > 1 || op >= ReduceOp::max)
              check_reduce<T>(self, op, false, 700, receiver);
          }
          if (is_float(dtype)) check_reduce<T>(self, ReduceOp::sum, true, 700, receiver);
        });
      }
    }
  });
}

TEST_CASE("gathers that are equal, ragged, broadcasts or empty") {
  on_every_kind_of_team(1, 1024, [](Rank& self) {
    for (const Receiver receiver : receivers) {
      for (const std::vector<std::size_t>& bytes : std::vector<std::vector<std::size_t>>{
               {700, 700, 700}, {3, 2500, 1}, {5, 0, 9}, {0, 1024, 0}, {0, 0, 0}}) {
        check_gather(self, bytes, receiver);
      }
    }
  });
}

TEST_CASE("a message too large for one round") {
  on_every_kind_of_team(3, 4 << 20, [](Rank& self) {
    check_gather(self, {1000, (64 << 20) + 7, 3}, Receiver::only_the_last);
  });
}

TEST_CASE("a group reduces and gathers while the other rank does nothing") {
  on_every_kind_of_team(3, 1024, [](Rank& self) {
    if (self.rank == 1) return;
    const Group ends{0, 2, 2};
    float* sum = self.gpu.upload(std::vector<float>(700, static_cast<float>(self.rank + 1)));
    self.comm->reduce(std::array{ReduceItem{sum, sum, 700, DType::f32, ReduceOp::sum, true}}, ends);
    const std::vector<std::size_t> bytes{4, 8};
    float* joined = self.gpu.upload(std::vector<float>(3));
    self.comm->gather(std::array{GatherItem{sum, joined, bytes}}, ends);
    self.wait();
    if (self.gpu.download(sum, 700) != std::vector<float>(700, 2)) fail("a wrong average");
    if (self.gpu.download(joined, 3) != std::vector<float>(3, 2)) fail("a wrong gather");
  });
}

TEST_CASE("a ragged all-to-all, and a ring whose first rank sends and receives in one call") {
  on_every_kind_of_team(1, 1024, [](Rank& self) {
    self.comm->connect();
    std::vector<SendItem> sends;
    std::vector<ReceiveItem> receives;
    const auto add = [&](int to, std::size_t out, int from, std::size_t in) {
      sends.push_back({to, self.gpu.upload(bytes_of(self.rank, out)), out});
      receives.push_back({from, self.gpu.allocate(in), in});
    };
    for (const std::size_t unit : {700, 0, 1}) {
      for (int peer = 0; peer < self.size; ++peer)
        add(peer, unit * (self.rank + 2 * peer), peer, unit * (peer + 2 * self.rank));
    }
    add((self.rank + 1) % self.size, 5000, (self.rank + self.size - 1) % self.size, 5000);
    const std::size_t ring = sends.size() - 1;
    self.comm->transfer(std::span(sends).first(ring), std::span(receives).first(ring));
    if (self.rank > 0) self.comm->transfer({}, {&receives[ring], 1});
    self.comm->transfer({&sends[ring], 1}, {&receives[ring], self.rank == 0 ? 1U : 0U});
    self.wait();
    for (const auto& [from, data, bytes] : receives) {
      if (self.gpu.download(static_cast<std::uint8_t*>(data), bytes) != bytes_of(from, bytes))
        fail("a message of ", bytes, " bytes from rank ", from, " is wrong");
    }
  });
}

// The last rank does `leave` in place of a collective, and the others must get out of theirs.
void survive(Rank& self, const std::function<void()>& leave) {
  if (self.rank == self.size - 1) {
    usleep(20'000);
    leave();
  } else {
    try {
      check_reduce<float>(self, ReduceOp::sum, false, 100, Receiver::apart);
      fail("a collective finished without one of its ranks");
    } catch (const Aborted&) {
      self.mailbox.finish();
    }
  }
  self.comm->abandon();
  self.gpu->wait({});
}

TEST_CASE("after a rank fails, before or after the set-up, the next collective works") {
  on_every_kind_of_team(2, 1024, [](Rank& self) {
    for (int turn = 0; turn < 2; ++turn) {
      survive(self, [&] { self.mailbox.finish_with_error("failed"); });
      if (self.rank == 0) self.mailbox.collect();
      self.begin_command();
      check_reduce<float>(self, ReduceOp::sum, false, 100, Receiver::apart);
      self.mailbox.barrier();
    }
  });
}

TEST_CASE("no rank waits for one that is lost") {
  on_every_kind_of_team(2, 1024, [](Rank& self) {
    check_gather(self, {1, 1, 1}, Receiver::apart);
    self.mailbox.barrier();
    survive(self, [&] {
      self.mailbox.control().report_loss(self.rank);
      _exit(0);
    });
  });
}

TEST_CASE("a rank with two communicators leaves a collective of the second, whose peer is lost") {
  on_every_kind_of_team(3, 1024, [](Rank& self) {
    if (self.rank < 2) {
      float* sum = self.gpu.upload(std::vector<float>(4));
      self.comm->reduce(std::array{ReduceItem{sum, sum, 4, DType::f32, ReduceOp::sum}}, {0, 1, 2});
    }
    check_reduce<float>(self, ReduceOp::sum, false, 100, Receiver::apart);
    self.mailbox.barrier();
    survive(self, [&] {
      self.mailbox.control().report_loss(self.rank);
      _exit(0);
    });
  });
}

}  // namespace
}  // namespace tutti::test
