// A group's first member on each host is its leader there. The host's members combine their data in
// the leader's buffer, the leaders combine theirs over the network, and the members copy the result
// from their leader. So what a host sends does not depend on its number of ranks.
#include "collectives/hierarchical.hpp"

#include <numeric>
#include <vector>

#include "core/message.hpp"
#include "shmem/proxy_queues.hpp"

namespace tutti::detail {
namespace {

class Hierarchical final : public Communicator {
 public:
  Hierarchical(Mailbox& mailbox, std::unique_ptr<Communicator> local)
      : mailbox_(mailbox),
        proxy_queues_(*mailbox.control().proxy_queues()),
        topology_(proxy_queues_.topology()),
        desk_(proxy_queues_.desk(mailbox.seat_number())),
        local_(std::move(local)) {}

  void reduce(std::span<const Reducing> items, Group group) override {
    const std::size_t earlier = unfinished().size();
    start_reduce(items, group);
    finish_from(earlier);
  }

  void start_reduce(std::span<const Reducing> items, Group group) override {
    group = group.within(topology_.team_size());
    const Group here = part_here(group);
    if (here.size == group.size) return local_->reduce(items, group);
    reducing_.assign(items.begin(), items.end());
    for (Reducing& item : reducing_) {
      item.average = false;
      item.part.reset();
      if (!leads(here)) item.receive = nullptr;
    }
    local_->reduce(reducing_, here);
    if (leads(here)) post(items, group);
    for (const Reducing& item : items) {
      unfinished().push_back(
          {item.receive, item.count * size_of(item.dtype), here, desk_.posted.load()});
    }
  }

  void join() override { finish_from(0); }

  void gather(std::span<const Gathering> items, Group group) override {
    group = group.within(topology_.team_size());
    const Group here = part_here(group);
    if (here.size == group.size) return local_->gather(items, group);
    gathering_.clear();
    for (const Gathering& item : items) {
      gathering_.push_back({item.send, leads(here) ? place_of(here, group, item).data() : nullptr,
                            item.bytes.subspan(group.position_of(here.first), here.size)});
    }
    local_->gather(gathering_, here);
    if (leads(here)) gather_among_leaders(items, group, here);
    const std::size_t earlier = unfinished().size();
    for (const Gathering& item : items)
      unfinished().push_back({item.receive, place_of(group, group, item).size(), here, 0});
    finish_from(earlier);
  }

  void transfer(std::span<const Sending> sends, std::span<const Receiving> receives) override {
    local_->transfer(sends, receives);  // Its courier knows the way through the gate.
  }

 private:
  // What the members are to copy from their leader, once its desk has done so many entries.
  struct Result {
    void* data;
    std::size_t bytes;
    Group here;
    std::uint64_t entries;
  };

  std::vector<Result>& unfinished() {
    if (std::exchange(command_, mailbox_.command()) != mailbox_.command()) unfinished_.clear();
    return unfinished_;
  }

  bool leads(Group part) const { return part.first == mailbox_.rank(); }

  Group part_here(Group group) const {
    Group here;
    topology_.for_each_part(group, [&](Group part) {
      if (topology_.is_here(part.first)) here = part;
    });
    return here;
  }

  // Where the bytes of a part of the group go in a gathered value.
  static std::span<std::byte> place_of(Group part, Group group, const Gathering& item) {
    const auto first = item.bytes.begin() + group.position_of(part.first);
    return {static_cast<std::byte*>(item.receive) + std::reduce(item.bytes.begin(), first),
            std::reduce(first, first + part.size)};
  }

  void await_desk(std::uint64_t entries) {
    mailbox_.work_until([&] { return desk_.done.load() >= entries; });
  }

  void post(std::span<const Reducing> items, Group group) {
    while (!items.empty()) {
      std::size_t batch = std::min(items.size(), Desk::most_in_batch);
      std::uint64_t next = desk_.posted.load();
      await_desk(std::max(next + batch, desk_.entries.size()) - desk_.entries.size());
      for (; batch > 0; --batch, items = items.subspan(1)) {
        const Reducing& item = items[0];
        ensure(item.receive != nullptr || item.count == 0);
        const bool compressed = proxy_queues_.compresses() && item.may_be_compressed();
        const int divisor = item.average ? group.size : 1;
        desk_[next++] = {
            {item.receive, item.count, item.dtype, item.reduce_op, divisor, compressed},
            group,
            batch};
      }
      desk_.posted.store(next);
      proxy_queues_.call();
    }
  }

  void gather_among_leaders(std::span<const Gathering> items, Group group, Group here) {
    sends_.clear();
    receives_.clear();
    for (const Gathering& item : items) {
      const std::span own = place_of(here, group, item);
      topology_.for_each_part(group, [&](Group part) {
        if (part == here) return;
        const std::span theirs = place_of(part, group, item);
        sends_.push_back({part.first, own.data(), own.size()});
        receives_.push_back({part.first, theirs.data(), theirs.size()});
      });
    }
    transfer(sends_, receives_);
  }

  void finish_from(std::size_t first) {
    for (std::span rest = std::span(unfinished()).subspan(first); !rest.empty();) {
      std::size_t count = 1;
      while (count < rest.size() && rest[count].here == rest[0].here) ++count;
      await_desk(rest[count - 1].entries);
      copy_from_leader(rest.first(count));
      rest = rest.subspan(count);
    }
    unfinished_.resize(first);
  }

  void copy_from_leader(std::span<const Result> results) {
    const Group here = results[0].here;
    gathering_.clear();
    shares_.assign(results.size() * here.size, 0);
    for (std::span rest(shares_); const Result& result : results) {
      rest[0] = result.bytes;
      gathering_.push_back({result.data, result.data, rest.first(here.size)});
      rest = rest.subspan(here.size);
    }
    local_->gather(gathering_, here);
  }

  Mailbox& mailbox_;
  ProxyQueues& proxy_queues_;
  Topology topology_;
  Desk& desk_;
  std::unique_ptr<Communicator> local_;

  std::vector<Result> unfinished_;
  std::uint64_t command_ = 0;  // Whose they are: one that fails leaves some behind.
  std::vector<Reducing> reducing_;
  std::vector<Gathering> gathering_;
  std::vector<std::size_t> shares_;
  std::vector<Sending> sends_;
  std::vector<Receiving> receives_;
};

}  // namespace

std::unique_ptr<Communicator> open_hierarchical_communicator(Mailbox& mailbox,
                                                             std::unique_ptr<Communicator> local) {
  return std::make_unique<Hierarchical>(mailbox, std::move(local));
}

}  // namespace tutti::detail
