// Writes the statements of an elementwise program, for the kernels of elementwise.cpp.
//
// A thread takes a pack of V neighbouring elements along the last axis. The source names value 7
// `v7`, its pack `p7` if it is loaded as one, and the position along axis 2 `at2`. `e` is the index
// of the pack's first element, and `k` counts through the pack.
#pragma once

#include <span>
#include <string>

#include "device/cuda/kernels/call.hpp"
#include "ir/elementwise.hpp"

namespace tutti::detail::cuda {

inline int rank_of(const work::Elementwise& program) {
  return static_cast<int>(program.shape.size());
}

class ProgramSource {
 public:
  // Adds the program's parameters to the kernel. The program has at least one axis. Its inputs are
  // the launch's buffers, or else all in scratch memory, and its outputs start at `first_output`.
  ProgramSource(work::Elementwise program, KernelBuilder& kernel, bool reads_scratch,
                int first_output);

  int pack() const { return pack_; }
  std::string opening() const;  // The start of the kernel's body.
  // Defines the positions along the axes from `first` to before `end`, from an index over those.
  static std::string positions(std::string_view index, int first, int end);
  // Defines what `targets` need that is the same all along the last axis, unless that is done.
  std::string per_row_values(std::span<const int> targets);
  void note_defined(int value) { defined_[value] = true; }
  // Computes `targets` and runs `action` for each element of the pack. It follows `per_row_values`.
  std::string for_pack(std::span<const int> targets, std::string_view action);
  // The same for all outputs, and it stores the full ones.
  std::string for_pack_of_outputs(std::string_view action = "");

  // From now on values stay in registers for later passes, in `held7[step]`, where `step` counts a
  // thread's STEPS packs. The compiler drops those that are not used again. Returns the
  // declarations.
  std::string start_holding();
  // Loads the packs of all whole operands, so that they are on their way together.
  std::string load_ahead();

 private:
  std::vector<bool> needed_for(std::span<const int> targets) const;
  bool loads_packs(const work::Elementwise::Load& load) const;
  std::string offset_of(int value) const;
  std::string pack_of_value(int value) const;  // Empty unless it is loaded or drawn as a pack.
  std::string statement(int value) const;

  work::Elementwise program_;
  int pack_;
  std::vector<bool> per_row_, defined_, held_;
  bool holds_ = false;
  std::string alignment_ = "true";
};

}  // namespace tutti::detail::cuda
