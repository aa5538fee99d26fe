// `tutti predict`: its flags. It is a run that starts from weights and takes no step.
#include <memory>

#include "commands.hpp"
#include "datasets.hpp"
#include "models.hpp"
#include "train.hpp"

namespace tutti::app {

Action predict_command(Flags& flags) {
  const auto options = std::make_shared<TrainOptions>();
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
  flags.number("--experts", to.mixture.experts, 1, "For moe, as in training")
      .shows_default(cat(to.mixture.experts));
  flags.number("--top-k", to.mixture.top_k, 1, "How many of them each row goes to")
      .shows_default(cat(to.mixture.top_k));
  flags.group("Where to do it");
  add_team_flags(flags, to.team);
  flags.number("--batch-size", to.batch_size, 1, "Rows at a time")
      .shows_default(cat(to.batch_size));
  return [options] { return train(*options).failed ? 1 : 0; };
}

}  // namespace tutti::app
