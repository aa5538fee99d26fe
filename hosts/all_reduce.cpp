#include "hosts/all_reduce.hpp"

#include <algorithm>

#include "collectives/reduce_blocks.hpp"
#include "core/storage.hpp"
#include "hosts/compression.hpp"

namespace tutti::detail {
namespace {

constexpr std::size_t bytes_in_round = std::size_t{32} << 20;  // Bounds the buffers.
constexpr std::int64_t least_share = 256;                      // Elements; fewer save no time.

std::size_t bytes_on_wire(const Subtotal& of, std::int64_t count) {
  return count * (of.compressed ? sizeof(std::uint16_t) : size_of(of.dtype));
}

std::uint16_t* halves(std::vector<std::byte>& buffer, std::size_t offset) {
  return reinterpret_cast<std::uint16_t*>(&buffer[offset]);
}

}  // namespace

void AllReduce::start() {
  std::size_t bytes = 0;
  for (const Subtotal& subtotal : subtotals) bytes += bytes_on_wire(subtotal, subtotal.count);
  rounds_ = static_cast<std::int64_t>(bytes / bytes_in_round) + 1;
  round_ = 0;
  own_ = std::ranges::find(peers, host_, &Peer::host) - peers.begin();
  shares_.resize(std::max(shares_.size(), peers.size()));
  terms_.resize(shares_.size());
  send_terms();
}

bool AllReduce::advance() {
  while (flight.landed()) {
    if (!folded_) {
      send_totals();
      continue;
    }
    for (std::size_t peer = 0; peer < peers.size(); ++peer) {
      for_each_slice(peer, [&, &totals = shares_[peer]](const Slice& slice) {
        if (slice.of.compressed) return expand(halves(totals, slice.offset), slice.floats());
        copy_bytes(slice.data, &totals[slice.offset], bytes_on_wire(slice.of, slice.count));
      });
    }
    if (++round_ == rounds_) return true;
    send_terms();
  }
  return false;
}

// Returns the size of the message that holds them.
template <class Visit>
std::size_t AllReduce::for_each_slice(std::size_t peer, Visit visit) const {
  std::size_t offset = 0;
  // Rotated, so that one host does not get all the small subtotals.
  for (std::size_t turn = peer; const Subtotal& subtotal : subtotals) {
    const Share units =
        share_of((subtotal.count + least_share - 1) / least_share, rounds_ * std::ssize(peers),
                 round_ * std::ssize(peers) + static_cast<std::int64_t>(turn++ % peers.size()));
    const std::int64_t first = units.first * least_share;
    const std::int64_t count = std::min(units.count * least_share, subtotal.count - first);
    if (count <= 0) continue;
    visit(Slice{subtotal, static_cast<std::byte*>(subtotal.data) + first * size_of(subtotal.dtype),
                count, offset});
    offset += round_up(bytes_on_wire(subtotal, count), sizeof(double));
  }
  return offset;
}

// For the message that holds a peer's share.
std::span<std::byte> AllReduce::room(std::vector<std::byte>& buffer, std::size_t peer) const {
  const std::size_t bytes = for_each_slice(peer, [](const Slice& /*slice*/) {});
  if (buffer.size() < bytes) buffer.resize(bytes);
  return std::span(buffer).first(bytes);
}

void AllReduce::send_terms() {
  folded_ = false;
  for (std::size_t peer = 0; peer < peers.size(); ++peer) {
    const std::span theirs = room(terms_[peer], own_);
    if (peer == own_ || theirs.empty()) continue;
    flight.receive({Line::data, peers[peer].host, peers[peer].tag_from}, theirs.data(),
                   theirs.size());
  }
  for (std::size_t turn = 1; turn <= peers.size(); ++turn) {
    const std::size_t peer = (own_ + turn) % peers.size();  // Not all to one host at once.
    std::vector<std::byte>& terms = peer == own_ ? terms_[own_] : shares_[peer];
    const std::size_t bytes = room(terms, peer).size();
    for_each_slice(peer, [&](const Slice& slice) {
      if (slice.of.compressed) return compress(slice.floats(), halves(terms, slice.offset));
      copy_bytes(&terms[slice.offset], slice.data, bytes_on_wire(slice.of, slice.count));
    });
    if (peer != own_ && bytes > 0)
      flight.send({Line::data, peers[peer].host, peers[peer].tag_to}, terms.data(), bytes);
  }
}

void AllReduce::reduce_op(const Slice& slice) {
  if (slice.of.compressed) {  // In f32, so that the error does not grow with the number of hosts.
    expand(halves(terms_[0], slice.offset), slice.floats());
    for (std::size_t peer = 1; peer < peers.size(); ++peer)
      expand_and_add(halves(terms_[peer], slice.offset), slice.floats());
    for (float& total : slice.floats()) total /= static_cast<float>(slice.of.divisor);
    return compress(slice.floats(), halves(shares_[own_], slice.offset));
  }
  addresses_.clear();
  for (std::size_t peer = 0; peer < peers.size(); ++peer)
    addresses_.push_back(&terms_[peer][slice.offset]);
  void* const total = &shares_[own_][slice.offset];
  reduce_blocks(addresses_, {&total, 1}, slice.count, slice.of.dtype, slice.of.reduce_op,
                slice.of.divisor);
}

void AllReduce::send_totals() {
  folded_ = true;
  const std::span own = room(shares_[own_], own_);
  for_each_slice(own_, [this](const Slice& slice) { reduce_op(slice); });
  for (std::size_t turn = 1; turn < peers.size(); ++turn) {
    const std::size_t peer = (own_ + turn) % peers.size();
    const auto [host, tag_to, tag_from] = peers[peer];
    const std::span theirs = room(shares_[peer], peer);
    if (!theirs.empty()) flight.receive({Line::data, host, tag_from}, theirs.data(), theirs.size());
    if (!own.empty()) flight.send({Line::data, host, tag_to}, own.data(), own.size());
  }
}

}  // namespace tutti::detail
