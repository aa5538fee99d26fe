// A group's first member on each host is its leader there. A collective has three phases. Here they
// are for a sum over ranks 0 and 1 on one host, and 2 and 3 on another:
//                                          rank 0    rank 1  rank 2    rank 3
//   at the start                           a         b       c         d
//   1. each host reduces to its leader     a+b               c+d
//   2. the leaders all-reduce, by network  a+b+c+d           a+b+c+d
//   3. the members copy from their leader  a+b+c+d on all four
// A gather has the same phases. So what a host sends does not depend on its number of ranks.
// start_reduce() does phase 1 and queues phase 2 for the proxy thread; join() does phase 3.

#include <numeric>
#include <vector>

#include "collectives/shared_memory.hpp"
#include "core/message.hpp"
#include "shmem/proxy_queues.hpp"

namespace tutti::detail {
namespace {

class HierarchicalCommunicator final : public Communicator {
 public:
  HierarchicalCommunicator(Mailbox& mailbox, std::unique_ptr<Communicator> local)
      : mailbox_(mailbox),
        proxy_queues_(*mailbox.control().proxy_queues()),
        topology_(proxy_queues_.topology()),
        queue_(proxy_queues_.reduction_queue(mailbox.local_rank())),
        local_(std::move(local)) {}

  void reduce(std::span<const ReduceItem> items, Group group) override {
    const std::size_t earlier = unfinished().size();
    start_reduce(items, group);
    finish_from(earlier);
  }

  void start_reduce(std::span<const ReduceItem> items, Group group) override {
    group = group.within(topology_.team_size());
    const Group here = subgroup_here(group);
    if (here.size == group.size) return local_->reduce(items, group);
    reduce_items_.assign(items.begin(), items.end());
    for (ReduceItem& item : reduce_items_) {
      item.average = false;  // The division comes last, in the all-reduce between hosts.
      item.shard.reset();
      if (!leads(here)) item.receive = nullptr;
    }
    local_->reduce(reduce_items_, here);
    if (leads(here)) post(items, group);
    for (const ReduceItem& item : items) {
      unfinished().push_back(
          {item.receive, item.count * size_of(item.dtype), here, queue_.posted.load()});
    }
  }

  void join() override { finish_from(0); }

  void gather(std::span<const GatherItem> items, Group group) override {
    group = group.within(topology_.team_size());
    const Group here = subgroup_here(group);
    if (here.size == group.size) return local_->gather(items, group);
    gather_items_.clear();
    for (const GatherItem& item : items) {
      gather_items_.push_back({item.send,
                               leads(here) ? bytes_in_result(here, group, item).data() : nullptr,
                               item.bytes.subspan(group.position_of(here.first), here.size)});
    }
    local_->gather(gather_items_, here);
    if (leads(here)) gather_among_leaders(items, group, here);
    const std::size_t earlier = unfinished().size();
    for (const GatherItem& item : items)
      unfinished().push_back({item.receive, bytes_in_result(group, group, item).size(), here, 0});
    finish_from(earlier);
  }

  void transfer(std::span<const SendItem> sends, std::span<const ReceiveItem> receives) override {
    local_->transfer(sends, receives);  // Its PeerTransport reaches other hosts too.
  }

  Communicator& among_hosts() override { return among_hosts_; }

 private:
  // Phase 2 alone, for a host that has all its terms in one buffer.
  class AmongHosts final : public Communicator {
   public:
    explicit AmongHosts(HierarchicalCommunicator& team) : team_(team) {}

    void start_reduce(std::span<const ReduceItem> items, Group /*group*/) override {
      team_.post(items, Group().within(team_.topology_.team_size()));
    }
    void join() override { team_.await_queue(team_.queue_.posted.load()); }
    void reduce(std::span<const ReduceItem> items, Group group) override {
      start_reduce(items, group);
      join();
    }
    void gather(std::span<const GatherItem> items, Group /*group*/) override {
      const Topology& topology = team_.topology_;
      team_.sends_.clear();
      team_.receives_.clear();
      for (const GatherItem& item : items) {
        auto* to = static_cast<std::byte*>(item.receive);
        for (int host = 0; host < topology.hosts(); to += item.bytes[host++]) {
          if (host == topology.host) continue;
          team_.sends_.push_back({topology.starts[host], item.send, item.bytes[topology.host]});
          team_.receives_.push_back({topology.starts[host], to, item.bytes[host]});
        }
      }
      transfer(team_.sends_, team_.receives_);
    }
    void transfer(std::span<const SendItem> sends, std::span<const ReceiveItem> receives) override {
      team_.transfer(sends, receives);
    }

   private:
    HierarchicalCommunicator& team_;
  };

  // A result that the members have yet to copy from their leader (phase 3). It is ready once the
  // leader's reduction queue has done `entries` entries.
  struct Result {
    void* data;
    std::size_t bytes;
    Group here;
    std::uint64_t entries;
  };

  // Returns the pending results of the current command. Those of an earlier one, which must have
  // failed, are dropped.
  std::vector<Result>& unfinished() {
    if (std::exchange(command_, mailbox_.command()) != mailbox_.command()) unfinished_.clear();
    return unfinished_;
  }

  bool leads(Group subgroup) const { return subgroup.first == mailbox_.rank(); }

  Group subgroup_here(Group group) const {
    Group here;
    topology_.for_each_subgroup(group, [&](Group subgroup) {
      if (topology_.is_here(subgroup.first)) here = subgroup;
    });
    return here;
  }

  // Returns where the bytes of a subgroup lie in the result of a gather over `group`.
  static std::span<std::byte> bytes_in_result(Group subgroup, Group group, const GatherItem& item) {
    const auto first = item.bytes.begin() + group.position_of(subgroup.first);
    return {static_cast<std::byte*>(item.receive) + std::reduce(item.bytes.begin(), first),
            std::reduce(first, first + subgroup.size)};
  }

  void await_queue(std::uint64_t entries) {
    mailbox_.progress_until([&] { return queue_.done.load() >= entries; });
  }

  // Queues phase 2 of a reduction. Only a leader calls this.
  void post(std::span<const ReduceItem> items, Group group) {
    while (!items.empty()) {
      std::size_t batch = std::min(items.size(), ReductionQueue::most_in_batch);
      std::uint64_t next = queue_.posted.load();
      // Wait for room in the ring: entry n reuses the slot of entry n - size.
      await_queue(std::max(next + batch, queue_.entries.size()) - queue_.entries.size());
      for (; batch > 0; --batch, items = items.subspan(1)) {
        const ReduceItem& item = items[0];
        ensure(item.receive != nullptr || item.count == 0);
        const bool compressed = proxy_queues_.compresses() && item.may_be_compressed();
        const int divisor = item.average ? group.size : 1;
        queue_[next++] = {
            {item.receive, item.count, item.dtype, item.reduce_op, divisor, compressed},
            group,
            batch};
      }
      queue_.posted.store(next);  // Pairs with the load in ProxyThread::advance_reduction.
      proxy_queues_.notify();
    }
  }

  void gather_among_leaders(std::span<const GatherItem> items, Group group, Group here) {
    sends_.clear();
    receives_.clear();
    for (const GatherItem& item : items) {
      const std::span own = bytes_in_result(here, group, item);
      topology_.for_each_subgroup(group, [&](Group subgroup) {
        if (subgroup == here) return;
        const std::span theirs = bytes_in_result(subgroup, group, item);
        sends_.push_back({subgroup.first, own.data(), own.size()});
        receives_.push_back({subgroup.first, theirs.data(), theirs.size()});
      });
    }
    transfer(sends_, receives_);
  }

  // Does phase 3 for the pending results from `first` on, with one broadcast for each run of
  // results that share a subgroup.
  void finish_from(std::size_t first) {
    for (std::span rest = std::span(unfinished()).subspan(first); !rest.empty();) {
      std::size_t count = 1;
      while (count < rest.size() && rest[count].here == rest[0].here) ++count;
      await_queue(rest[count - 1].entries);
      copy_from_leader(rest.first(count));
      rest = rest.subspan(count);
    }
    unfinished_.resize(first);
  }

  void copy_from_leader(std::span<const Result> results) {
    const Group here = results[0].here;
    gather_items_.clear();
    shares_.assign(results.size() * here.size, 0);
    for (std::span rest(shares_); const Result& result : results) {
      rest[0] = result.bytes;
      gather_items_.push_back({result.data, result.data, rest.first(here.size)});
      rest = rest.subspan(here.size);
    }
    local_->gather(gather_items_, here);
  }

  Mailbox& mailbox_;
  ProxyQueues& proxy_queues_;
  Topology topology_;
  ReductionQueue& queue_;
  std::unique_ptr<Communicator> local_;
  AmongHosts among_hosts_{*this};

  std::vector<Result> unfinished_;
  std::uint64_t command_ = 0;  // The command that `unfinished_` belongs to.
  // Scratch lists, kept so that a repeated call allocates nothing.
  std::vector<ReduceItem> reduce_items_;
  std::vector<GatherItem> gather_items_;
  std::vector<std::size_t> shares_;
  std::vector<SendItem> sends_;
  std::vector<ReceiveItem> receives_;
};

}  // namespace

std::unique_ptr<Communicator> open_hierarchical_communicator(Mailbox& mailbox,
                                                             std::unique_ptr<Communicator> local) {
  return std::make_unique<HierarchicalCommunicator>(mailbox, std::move(local));
}

}  // namespace tutti::detail
