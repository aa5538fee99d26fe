// Carries out CallOptions::next. During a call each GPU copies its rows of the next batch to a
// buffer of its own. If the team's next call would read just those rows, it reads that buffer in
// their place.
#pragma once

#include <map>

#include "master/call/commands.hpp"

namespace tutti::detail {

class NextBatch {
 public:
  // These two follow CallBuilder::add_inputs. The first forgets what was copied. See
  // TeamState::turns.
  void use_copies(const CallBuilder& call, std::uint64_t turn);
  void request_copies(const CallBuilder& call, const CallOptions& options);
  void call_succeeded(std::uint64_t turn) { served_turn_ = turn + 1; }

 private:
  struct Copy {
    std::size_t input;
    int rank;
    Array array;  // So that no other array can come to have its address.
    std::size_t offset, bytes;
    std::vector<std::int64_t> indices;
    BufferHandle buffer;
  };
  void request(const CallBuilder& call, std::size_t input, const Array& array, int rank,
               RowSelection rows, bool whole_array);

  std::vector<Copy> copies_;
  std::uint64_t served_turn_ = 0;
  // By side, input and rank. A call reads the buffers of one side while it fills the other's.
  std::map<std::tuple<bool, std::size_t, int>, DeviceBuffer> buffers_;
  bool side_ = false;
};

}  // namespace tutti::detail
