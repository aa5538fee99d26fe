#include "shmem/board.hpp"

#include <algorithm>
#include <cstring>
#include <memory>
#include <tuple>

#include "shmem/gate.hpp"

namespace tutti::detail {

Activity::Text Activity::pack(std::string_view text) {
  Text words{};
  text.copy(reinterpret_cast<char*>(words.data()), sizeof words - 1);
  return words;
}

std::string Activity::get() const {
  Text words{};
  for (std::size_t i = 0; i < words.size(); ++i)
    words[i] = words_[i].load(std::memory_order_relaxed);
  const auto* text = reinterpret_cast<const char*>(words.data());
  return {text, strnlen(text, sizeof words)};
}

void Seat::vacate() {
  done.store(posted.load());
  failed = false;
  waiting.store(false);
  draining.store(false);
  frame_count.store(0);
  lifeline.reset();
  ended.store(false);
}

Board::Board(int size, Patience patience, Gate* gate)
    : size_(size),
      first_rank_(gate != nullptr ? gate->roster().starts[gate->roster().host] : 0),
      team_size_(gate != nullptr ? gate->roster().team_size() : size),
      gate_(gate),
      patience_(patience) {}

Board& Board::create(void* memory, int size, Patience patience, Gate* gate) {
  auto* board = new (memory) Board(size, patience, gate);
  std::uninitialized_value_construct_n(board->seats().data(), size);
  std::ranges::uninitialized_value_construct(board->channels());
  return *board;
}

void Board::tidy() {
  if (!untidy_.load() || !untidy_.exchange(false)) return;
  for (Channel& channel : channels()) channel.full.store(false);
}

void Board::abort(std::uint64_t command) {
  untidy_.store(true);
  std::uint64_t seen = aborted_.load();
  while (seen < command && !aborted_.compare_exchange_weak(seen, command)) {
  }
  wake_everyone();
}

void Board::report_loss(int rank) {
  untidy_.store(true);
  int nobody = -1;
  lost_.compare_exchange_strong(nobody, rank);
  wake_everyone();
}

void Board::wake_everyone() {
  for (Seat& seat : seats()) seat.bell.ring_regardless();
  if (gate_ != nullptr) gate_->call_regardless();
}

int Board::rank_behind() {
  const auto standing = [&](int rank) {
    const Seat& seat = (*this)[rank];
    return std::tuple(seat.finished(), seat.held_up(), seat.arrived.load());
  };
  int last = 0;
  for (int rank = 1; rank < size_; ++rank) {
    if (standing(rank) < standing(last)) last = rank;
  }
  return last;
}

bool Board::someone_is_held_up() {
  const auto held_up = [](const Seat& seat) { return seat.finished() || seat.waiting.load(); };
  return lost() < 0 && !std::ranges::all_of(seats(), &Seat::finished) &&
         std::ranges::any_of(seats(), held_up);
}

std::uint64_t Board::progress() {
  std::uint64_t total = mail();
  for (const Seat& seat : seats()) total += seat.arrived.load() + seat.done.load();
  return total;
}

std::uint64_t Board::mail() {
  std::uint64_t total = 0;
  for (const Seat& seat : seats()) total += seat.mail.load();
  return total;
}

}  // namespace tutti::detail
