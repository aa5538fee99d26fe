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
  // has changed. Nor has any if it throws Cancelled.
  std::optional<double> step(const Split& data, Selection batch, double rate,
                             const CancelToken& cancel);
  // From samples to their classes, as i64, and the load of each expert if the model has any.
  // A sample whose scores are not all finite gets `no_class`.
  static constexpr int no_class = -1;
  Function predictor(std::int64_t top_k);

  // Runs `body` again, on a restarted team, if a worker is lost. A call that throws changes
  // nothing.
  void surviving(const std::function<void()>& body);

  Team& team() const { return team_; }
  const nn::Module& net() const { return net_; }
  std::vector<Shared> variables() const;  // The model's, then the optimizer's.
  const Function& step_function() const { return step_; }

 private:
  struct Built {
    Expr logits;
    std::optional<nn::Mixture> mixture{};
  };
  Built build(const nn::Module& net, std::int64_t top_k) const;

  Team& team_;
  const TrainOptions& options_;
  nn::Module net_;
  Model model_;
  ModelOptions settings_;
  Expr x_;
  Expr samples_;                  // x, as the model takes it.
  std::vector<bool> stage_ends_;  // By layer.
  Function step_;
};

}  // namespace tutti::app
