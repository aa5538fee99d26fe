#include "master/holders.hpp"

#include <algorithm>

#include "compile/definition.hpp"
#include "master/transfer.hpp"
#include "master/variables.hpp"

namespace tutti::detail {
namespace {

// New copies, which take effect together.
class Copying {
 public:
  explicit Copying(TeamState& team) : team_(team), shipment_(team) {}

  void add(Stored& stored, int from, int to) {
    const Stored::Copy& source = stored.copies[from];
    const OwnedSlab value = team_.resources().allocate(to, source.value.size());
    shipment_.add({from, source.value.handle}, {to, value.handle}, value.size());
    copies_.emplace_back(&stored.copies[to], Stored::Copy{source.shape, value, {}});
  }

  void commit() {
    if (!copies_.empty()) shipment_.run("moves variables between ranks");
    for (auto& [place, copy] : copies_) *place = std::move(copy);
  }

 private:
  TeamState& team_;
  Shipment shipment_;
  std::vector<std::pair<Stored::Copy*, Stored::Copy>> copies_;
};

}  // namespace

void Shipment::add(const End& from, const End& to, std::size_t bytes) {
  by_rank_[from.rank].sends.push_back({from.handle, from.offset, bytes, to.rank});
  by_rank_[to.rank].receives.push_back({to.handle, to.offset, bytes, from.rank});
}

void Shipment::run(std::string_view purpose) {
  for (int rank = 0; rank < team_.size; ++rank) team_.action<command::Send>(rank) = by_rank_[rank];
  team_.run([&] {
    Writer routes;
    for (const command::Send& order : by_rank_) {
      for (const auto& send : order.sends) routes(send.offset, send.bytes, send.peer);
      routes(order.sends.size());
    }
    return cat(purpose, ' ', digest(routes.bytes().data(), routes.bytes().size()));
  });
}

std::vector<int> holders_at(Placement site, Mesh team) {
  std::vector<int> holders(team.size());
  bool everywhere = true;
  for (int rank = 0; rank < team.size(); ++rank)
    everywhere &= (holders[rank] = team.holder(site, rank)) == rank;
  return everywhere ? std::vector<int>() : holders;
}

void require_equal_copies(TeamState& team, const Shared& variable,
                          const std::function<int(int)>& stand_in, std::string_view event) {
  const Stored& stored = team.stored(variable);
  for (int rank = 0; rank < team.size && !stored.identical; ++rank) {
    const int own = stored.holder(rank);
    const int other = stored.holder(stand_in(rank));
    if (own == other || !stored.copies[own].value) continue;
    const Array a = read_copies(team, {variable}, own)[0];
    const Array b = read_copies(team, {variable}, other)[0];
    if (a.shape() == b.shape() && std::equal(data_of(a), data_of(a) + bytes_of(a), data_of(b)))
      continue;
    fail("the copies of ", cite(variable), " on ranks ", other, " and ", own, " differ, and ",
         event, " would keep only one; all_reduce or broadcast it first");
  }
}

void relocate(TeamState& team, std::span<const Relocation> moves) {
  if (moves.empty()) return;
  for (const Relocation& move : moves) {
    if (move.holders.empty()) continue;
    require_equal_copies(
        team, move.variable, [&](int rank) { return move.holders[rank]; },
        "placing it on a stage or an expert");
  }
  Copying copying(team);
  for (const auto& [variable, holders] : moves) {
    Stored& stored = team.stored(variable);
    for (int rank = 0; rank < team.size; ++rank) {
      if (stored.is_held_by(rank) || (!holders.empty() && holders[rank] != rank)) continue;
      present(stored, variable, rank);
      copying.add(stored, stored.holder(rank), rank);
    }
  }
  copying.commit();
  for (const auto& [variable, holders] : moves) {
    Stored& stored = team.stored(variable);
    stored.holders = holders;
    for (int rank = 0; rank < team.size; ++rank) {
      if (!stored.is_held_by(rank)) stored.copies[rank] = {};
    }
  }
}

void recover_lost_copies(TeamState& team) {
  Copying copying(team);
  for (const Shared& variable : team.variables()) {
    Stored& stored = team.stored(variable);
    const auto left =
        std::ranges::find_if(stored.copies, [](const auto& copy) { return bool(copy.value); });
    if (!stored.identical || left == stored.copies.end()) continue;
    for (int rank = 0; rank < team.size; ++rank) {
      if (stored.is_held_by(rank) && !stored.copies[rank].value)
        copying.add(stored, static_cast<int>(left - stored.copies.begin()), rank);
    }
  }
  copying.commit();
}

}  // namespace tutti::detail
