// Finds the ops that make NaNs and infinities, and follows those from buffer to buffer. Many do no
// harm, such as the ones that a `where` drops, so what counts is whether they leave the rank.
#pragma once

#include <map>

#include "core/summary.hpp"
#include "worker/step_view.hpp"

namespace tutti::detail {

class NanHunt {
 public:
  // Ends the message of the Error that it throws, if it `refuses`, when one leaves.
  static constexpr std::string_view mark = " (TUTTI_CHECK_NAN)";

  explicit NanHunt(bool refuses) : refuses_(refuses) {}

  void before(const StepView& view);
  void after(const StepView& view);

  // The first that escapes, or else the first of all, or none.
  std::vector<Log::Finding> findings() const;

 private:
  static constexpr int nobody = -1;
  struct Held {
    Summary summary;
    DType dtype{};
    Shape shape;
    int culprit = nobody;  // Also for an infinity that was asked for, and another rank's flaws.
  };

  static Held examine(const StepView& view, int slot);
  const Held* find(const StepView& view, int slot) const;
  void meet_operand(const StepView& view, int slot);
  int culprit_for(const StepView& view, int slot, const Held& result);
  int accuse(const StepView& view, int slot, const Held& value, const std::string& verb);
  void escape(const Held* value);

  bool refuses_;
  std::map<std::pair<int, int>, Held> held_;  // Floats, by their buffer and its copy.
  std::vector<Held> operands_;                // Of the step at hand, as they were before it.
  std::vector<Log::Finding> findings_;
};

}  // namespace tutti::detail
