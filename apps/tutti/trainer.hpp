// A model of the zoo with its loss and optimizer, compiled for a team. It takes single steps, and
// restarts the team if a worker is lost. Loop decides which steps to take.
#pragma once

#include <functional>
#include <optional>

#include "datasets.hpp"
#include "models.hpp"

namespace tutti::app {

class Trainer {
 public:
  Trainer(Team& team, const Dataset& data, const TrainOptions& options);

  // Takes a step and returns the batch's loss. If the loss or a gradient is not finite it returns
  // nothing. In that case, and if it throws Cancelled, no variable has changed.
  std::optional<double> step(const Split& data, Selection batch, Selection next, double rate,
                             const CancelToken& cancel);
  // Compiles a function from samples to their classes, as i64; to their probabilities, if those are
  // asked for; and to the load of each expert, if the model has any. A sample whose scores are not
  // all finite gets `no_class`.
  static constexpr int no_class = -1;
  Function predictor(std::int64_t top_k);

  // Runs `body`. If a worker is lost, it restarts the team and runs `body` again. That is safe for
  // one call of a function, since a call that throws changes nothing.
  void surviving(const std::function<void()>& body);

  static Expr input_like(const Array& samples);
  static Expr samples_of(const Expr& x);  // Scales pixels to [0, 1].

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
  Expr samples_;
  std::vector<bool> stage_ends_;  // Whether a stage ends after each layer.
  Function step_;
};

}  // namespace tutti::app
