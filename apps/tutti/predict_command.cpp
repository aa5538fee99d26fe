// `tutti predict`: its flags. It is a run that starts from weights and takes no step.
#include <memory>

#include "commands.hpp"
#include "datasets.hpp"
#include "models.hpp"
#include "train.hpp"

namespace tutti::app {

Action predict_command(Flags& flags) {
  const auto options = std::make_shared<TrainOptions>();
  const auto top_k = std::make_shared<std::optional<int>>();
  TrainOptions& to = *options;
  to.epochs = 0;
  flags.group("What to predict");
  flags.word("--model", to.model, model_names()).required();
  flags.path("--init", "FILE", to.init, "Its weights, as `train --save` wrote them").required();
  add_layout_flag(flags, to.init_layout);
  flags.word("--dataset", to.dataset, "The rows, or the test rows of: " + dataset_names())
      .required();
  flags.path("--data-dir", "FOLDER", to.data_dir, "Default: /usr/share/datasets/DATASET");
  flags.path("--predict", "FILE.npy", to.predict, "Write the class of each row here").required();
  flags.on("--probabilities", to.probabilities, "Write those of all classes instead");
  flags.number("--top-k", *top_k, 1, "For moe, as in training: the experts for each row");
  flags.number("--capacity-factor", to.mixture.capacity_factor, 1e-30, "For moe, as in training");
  flags.group("Where to do it");
  add_team_flags(flags, to.team);
  flags.number("--batch-size", to.batch_size, 1, "Rows at a time")
      .shows_default(cat(to.batch_size));
  return [options, top_k] {
    if (find_model(options->model).has_experts && !*top_k)
      fail("weights do not record how many experts a row goes to; give --top-k, as in training");
    options->mixture.top_k = top_k->value_or(1);
    options->experts_from_weights = true;
    return train(*options).failed ? 1 : 0;
  };
}

}  // namespace tutti::app
