#include "hosts/all_reduce.hpp"

#include <algorithm>

#include "collectives/reduce_blocks.hpp"
#include "core/half.hpp"
#include "core/storage.hpp"

namespace tutti::detail {
namespace {

constexpr std::size_t bytes_in_round = std::size_t{32} << 20;  // Bounds the message buffers.
constexpr std::int64_t least_share = 256;  // In elements. Smaller shares would save no time.

std::size_t bytes_in_message(const PartialResult& of, std::int64_t count) {
  return count * (of.compressed ? sizeof(std::uint16_t) : size_of(of.dtype));
}

std::uint16_t* halves(std::vector<std::byte>& buffer, std::size_t offset) {
  return reinterpret_cast<std::uint16_t*>(&buffer[offset]);
}

}  // namespace

void AllReduce::start() {
  std::size_t bytes = 0;
  for (const PartialResult& partial : partials) bytes += bytes_in_message(partial, partial.count);
  rounds_ = static_cast<std::int64_t>(bytes / bytes_in_round) + 1;
  round_ = 0;
  own_ = std::ranges::find(peers, host_, [](Route peer) { return peer.to.host; }) - peers.begin();
  shares_.resize(std::max(shares_.size(), peers.size()));
  terms_.resize(shares_.size());
  start_reduce_scatter();
}

bool AllReduce::advance() {
  while (requests.test_all()) {
    if (!reduced_) {
      start_all_gather();
      continue;
    }
    for (std::size_t peer = 0; peer < peers.size(); ++peer) {
      for_each_slice(peer, [&, &totals = shares_[peer]](const Slice& slice) {
        if (slice.of.compressed) return from_bf16(halves(totals, slice.offset), slice.floats());
        copy_bytes(slice.data, &totals[slice.offset], bytes_in_message(slice.of, slice.count));
      });
    }
    if (++round_ == rounds_) return true;
    start_reduce_scatter();
  }
  return false;
}

// Calls `visit` for each slice of a peer's share in this round, and returns the size of the message
// that holds them. Every partial result is divided evenly over all rounds and peers.
template <class Visit>
std::size_t AllReduce::for_each_slice(std::size_t peer, Visit visit) const {
  std::size_t offset = 0;
  // The shares rotate with the index, so that one host does not get all the small partial results.
  for (std::size_t turn = peer; const PartialResult& partial : partials) {
    const Share units =
        share_of((partial.count + least_share - 1) / least_share, rounds_ * std::ssize(peers),
                 round_ * std::ssize(peers) + static_cast<std::int64_t>(turn++ % peers.size()));
    const std::int64_t first = units.first * least_share;
    const std::int64_t count = std::min(units.count * least_share, partial.count - first);
    if (count <= 0) continue;
    visit(Slice{partial, static_cast<std::byte*>(partial.data) + first * size_of(partial.dtype),
                count, offset});
    offset += round_up(bytes_in_message(partial, count), sizeof(double));
  }
  return offset;
}

// Grows `buffer` to hold the message with a peer's share, and returns that much of it.
std::span<std::byte> AllReduce::reserve(std::vector<std::byte>& buffer, std::size_t peer) const {
  const std::size_t bytes = for_each_slice(peer, [](const Slice& /*slice*/) {});
  if (buffer.size() < bytes) buffer.resize(bytes);
  return std::span(buffer).first(bytes);
}

void AllReduce::start_reduce_scatter() {
  reduced_ = false;
  for (std::size_t peer = 0; peer < peers.size(); ++peer) {
    const std::span theirs = reserve(terms_[peer], own_);
    if (peer == own_ || theirs.empty()) continue;
    requests.receive(peers[peer].from, theirs.data(), theirs.size());
  }
  for (std::size_t turn = 1; turn <= peers.size(); ++turn) {
    // Each host starts with the next one, so that they do not all send to one at once.
    const std::size_t peer = (own_ + turn) % peers.size();
    std::vector<std::byte>& terms = peer == own_ ? terms_[own_] : shares_[peer];
    const std::size_t bytes = reserve(terms, peer).size();
    for_each_slice(peer, [&](const Slice& slice) {
      if (slice.of.compressed) return to_bf16(slice.floats(), halves(terms, slice.offset));
      copy_bytes(&terms[slice.offset], slice.data, bytes_in_message(slice.of, slice.count));
    });
    if (peer != own_ && bytes > 0) requests.send(peers[peer].to, terms.data(), bytes);
  }
}

void AllReduce::reduce_slice(const Slice& slice) {
  // Compressed terms are summed in f32, so that the error does not grow with the number of hosts.
  if (slice.of.compressed) {
    from_bf16(halves(terms_[0], slice.offset), slice.floats());
    for (std::size_t peer = 1; peer < peers.size(); ++peer)
      add_from_bf16(halves(terms_[peer], slice.offset), slice.floats());
    for (float& total : slice.floats()) total /= static_cast<float>(slice.of.divisor);
    return to_bf16(slice.floats(), halves(shares_[own_], slice.offset));
  }
  addresses_.clear();
  for (std::size_t peer = 0; peer < peers.size(); ++peer)
    addresses_.push_back(&terms_[peer][slice.offset]);
  void* const total = &shares_[own_][slice.offset];
  reduce_blocks(addresses_, {&total, 1}, slice.count, slice.of.dtype, slice.of.reduce_op,
                slice.of.divisor);
}

void AllReduce::start_all_gather() {
  reduced_ = true;
  const std::span own = reserve(shares_[own_], own_);
  for_each_slice(own_, [this](const Slice& slice) { reduce_slice(slice); });
  for (std::size_t turn = 1; turn < peers.size(); ++turn) {
    const std::size_t peer = (own_ + turn) % peers.size();
    const std::span theirs = reserve(shares_[peer], peer);
    if (!theirs.empty()) requests.receive(peers[peer].from, theirs.data(), theirs.size());
    if (!own.empty()) requests.send(peers[peer].to, own.data(), own.size());
  }
}

}  // namespace tutti::detail
