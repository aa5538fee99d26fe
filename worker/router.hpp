// The ragged all-to-all within a call. How many rows go where is data, so the host works it out.
#pragma once

#include <functional>
#include <vector>

#include "collectives/communicator.hpp"
#include "compile/graph/op.hpp"
#include "device/device.hpp"

namespace tutti::detail {

// What one op::Route found for one micro-batch of each replica.
struct Tally {
  std::vector<std::int64_t> sent;  // By replica, then by place.
  std::int64_t places = 0;
  std::int64_t entries = 0;    // Of this rank's destinations, with those that are nowhere.
  std::int64_t most_rows = 0;  // That a place can get.

  std::int64_t rows_at(std::int64_t place) const;
  // Launches run on one of a few sizes, which is at most an eighth too large.
  std::int64_t padded_rows_at(std::int64_t place) const;
};

// Each operation is called by all the ranks of a stage. `places` has an address for each place that
// this rank owns. The vectors keep their capacity.
class Router {
 public:
  Router(Device& device, Communicator& communicator, std::function<void()> wait);
  void begin_call(Mesh team, int rank);

  // `buffers` are those of the step, and `destinations` is [rows, each].
  void route(Tally& tally, std::int64_t each, std::span<void* const> buffers);
  void dispatch(const Tally& tally, void* sorted, std::span<void* const> places,
                std::size_t row_bytes);
  void retrieve(const Tally& tally, void* sorted, std::span<void* const> places,
                std::size_t row_bytes);
  bool drops_rows(const Tally& tally) const;

 private:
  struct Run {  // Of rows, between this rank and another.
    int peer;
    std::byte* data;
    std::size_t bytes;
  };
  void sort_entries(std::span<std::int64_t> counts, std::int64_t each);
  void share_counts(Tally& tally, void* counts);
  void find_runs(const Tally& tally, void* sorted, std::span<void* const> places,
                 std::size_t row_bytes);
  void transfer(std::span<const Run> from, std::span<const Run> to);

  Device& device_;
  Communicator& communicator_;
  std::function<void()> wait_;
  Mesh team_;
  int stage_ = 0;
  int replica_ = 0;

  // A device may read these until the next wait.
  std::vector<std::int64_t> destinations_, order_, back_, next_;
  std::vector<std::uint8_t> mask_;  // Ones, then as many zeros.
  std::vector<std::size_t> count_bytes_;
  std::vector<Run> in_batch_, at_places_;
  std::vector<Sending> sends_;
  std::vector<Receiving> receives_;
};

}  // namespace tutti::detail
