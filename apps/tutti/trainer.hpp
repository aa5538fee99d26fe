// A model, compiled for a team, that outlives the loss of workers.
#pragma once

#include <functional>
#include <optional>

#include "datasets.hpp"
#include "models.hpp"

namespace tutti::app {

class Trainer {
 public:
  Trainer(Team& team, const Dataset& data, const TrainOptions& options);

  // Returns the batch's loss. If that or a gradient is not finite, returns nothing, and no variable
  // has changed.
  std::optional<double> step(const Split& data, Selection batch, double rate);
  // The class of each of these rows, as i64.
  Array predict(const Split& data, Range rows);

  // Runs `body` again, on a restarted team, if a worker is lost. A call that throws changes
  // nothing.
  void surviving(const std::function<void()>& body);

  Team& team() const { return team_; }
  const nn::Module& net() const { return net_; }
  std::vector<Shared> variables() const;  // The model's, then the optimizer's.
  const Function& step_function() const { return step_; }

 private:
  Team& team_;
  const TrainOptions& options_;
  nn::Module net_;
  Function step_;
  Function predict_;
};

}  // namespace tutti::app
