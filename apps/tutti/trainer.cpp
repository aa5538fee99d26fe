#include "trainer.hpp"

#include <algorithm>
#include <numeric>

#include "text.hpp"
#include "tutti/ops.hpp"

namespace tutti::app {
namespace {

// Cuts greedily: each stage takes layers up to the cost `limit`, but leaves one for each later
// stage.
std::vector<bool> fill_stages(const std::vector<double>& costs, int stages, double limit) {
  std::vector<bool> ends(costs.size() - 1);
  double filled = costs[0];
  for (std::size_t next = 1; next < costs.size(); filled += costs[next++]) {
    if (filled + costs[next] <= limit && std::cmp_greater_equal(costs.size() - next, stages))
      continue;
    ends[next - 1] = true;
    filled = 0;
    --stages;
  }
  return ends;
}

// Returns, for each layer but the last, whether a stage ends after it. The cuts make the costliest
// stage as cheap as it can be. This builds the model once, to count each layer's FLOPs.
std::vector<bool> balance_stages(const Model& model, const nn::Module& net, const Expr& x,
                                 ModelOptions options, int stages) {
  if (stages == 1) return {};
  std::vector<double> costs;
  options.layer_done = [&](const Expr& y) {
    costs.push_back(flops({y}));
    return zeros_like(y);  // This cuts the graph, so the next layer is counted alone.
  };
  options.layer_done(model.logits(net, x, options));
  if (std::ssize(costs) < stages)
    fail("--stages ", stages, " is too many: this model can be cut into at most ", costs.size());

  // Bisect for the lowest limit at which the greedy cuts need no more than `stages` stages.
  double low = std::ranges::max(costs);
  double high = std::reduce(costs.begin(), costs.end());
  while (high - low > 1e-6 * high) {
    const double limit = std::midpoint(low, high);
    (std::ranges::count(fill_stages(costs, stages, limit), true) < stages ? high : low) = limit;
  }
  return fill_stages(costs, stages, high);
}

// Returns a ModelOptions::layer_done that calls end_stage at those cuts. It counts its calls, so
// each build of the model needs a new one.
std::function<Expr(const Expr&)> stage_marker(std::vector<bool> ends) {
  return [ends = std::move(ends), layer = std::size_t{0}](const Expr& y) mutable {
    const std::size_t done = layer++;
    return done < ends.size() && ends[done] ? end_stage(y) : y;
  };
}

struct Gradients {
  std::vector<Expr> values;
  Expr finite;  // Whether the loss and every gradient is finite, on every worker.
};

Gradients gradients_of(const Expr& loss, const std::vector<Shared>& parameters, nn::Sync sync) {
  std::vector<Expr> values = nn::gradients(loss, parameters, sync);
  Expr total = sync == nn::Sync::average ? combine(loss, Reduce::avg) : loss;
  // A NaN or an infinity anywhere survives the sums, so one test of the total finds it.
  for (const Expr& gradient : values) total = total + sum(gradient);
  if (sync != nn::Sync::local) return {values, isfinite(total)};
  // The team's verdict and each worker's step both combine the micro-batches' own gradients, so
  // they share one backward pass.
  for (Expr& gradient : values)
    gradient = where(extent(rows) > 0, combine(gradient, Reduce::avg, Scope::worker), 0);
  return {values, isfinite(combine(total, Reduce::sum))};
}

}  // namespace

Expr Trainer::input_like(const Array& samples) {
  std::vector<Dim> dims(samples.shape().begin(), samples.shape().end());
  dims[0] = rows;
  return input("x", {samples.dtype(), dims});
}

Expr Trainer::samples_of(const Expr& x) {
  return x.dtype() == DType::u8 ? cast(x, DType::f32) / 255 : x;
}

Trainer::Trainer(Team& team, const Dataset& data, const TrainOptions& options)
    : team_(team),
      options_(options),
      net_(options.team.seed),
      model_(find_model(options.model)),
      settings_{data.classes, options.dropout, options.mixture},
      x_(input_like(data.train.x)),
      samples_(samples_of(x_)),
      stage_ends_(balance_stages(model_, net_, samples_, settings_, options.stages)) {
  const Expr y = input<std::int64_t>("y", {rows});
  const Expr rate = input<float>("learning rate", {});
  const auto [logits, mixture] = build(net_, options.mixture.top_k);
  Expr loss = mean(cross_entropy(logits, y));
  if (mixture && options.aux_weight > 0) loss = loss + options.aux_weight * mixture->balance_loss;
  const std::vector<Shared> parameters = net_.parameters();
  // Micro-batches average their gradients, so the batch's sum is written as a multiple of the mean.
  const Expr objective = model_.sums_loss ? loss * global(extent(rows, loss.dtype())) : loss;
  auto [gradients, finite] = gradients_of(objective, parameters, options.sync);
  if (options.clip_norm) gradients = nn::clip_by_global_norm(gradients, *options.clip_norm);
  std::vector<Update> updates =
      options.optimizer.apply({{parameters, rate, options.weight_decay}}, gradients,
                              options.sync == nn::Sync::local ? Scope::worker : Scope::team);
  const bool whole_batch = options.sync == nn::Sync::global;
  for (const Update& update : net_.updates(whole_batch ? nn::Sync::global : nn::Sync::average))
    updates.push_back(update);

  // The loss that was differentiated: the whole batch's, or else each micro-batch's own.
  const Output reported = whole_batch ? Output(loss) : Output(loss, Reduce::avg);
  step_ = team.function({.name = "step",
                         .inputs = {x_, y, rate},
                         .outputs = {reported, finite},
                         .updates = updates,
                         .update_if = finite,
                         .precision = options.precision});
}

Trainer::Built Trainer::build(const nn::Module& net, std::int64_t top_k) const {
  Built built;
  ModelOptions settings = settings_;
  settings.mixture.top_k = top_k;
  if (!options_.dropout) settings.mixture.noise = 0;
  settings.mixture_made = &built.mixture;
  settings.layer_done = stage_marker(stage_ends_);
  built.logits = model_.logits(net, samples_, settings);
  return built;
}

Function Trainer::predictor(std::int64_t top_k) {
  const auto [logits, mixture] = build(net_.evaluation(), top_k);
  const Expr classes = where(min(isfinite(logits), 1), argmax(logits, 1), no_class);
  FunctionSpec spec{
      .name = "predict", .inputs = {x_}, .outputs = {classes}, .precision = options_.precision};
  if (options_.probabilities) spec.outputs.emplace_back(softmax(logits, 1));
  if (mixture) spec.outputs.emplace_back(mixture->load);
  return team_.function(spec);
}

std::optional<double> Trainer::step(const Split& data, Selection batch, Selection next, double rate,
                                    const CancelToken& cancel) {
  const CallOptions call{.batch = std::move(batch),
                         .slices = options_.slices,
                         .cancel = cancel,
                         .next = {{std::move(next)}}};
  std::vector<Array> results;
  surviving([&] { results = step_({data.x, data.y, rate}, call); });
  if (!results[1].item<bool>()) return std::nullopt;
  if (options_.sync == nn::Sync::local) surviving([&] { team_.all_reduce(net_.parameters()); });
  return results[0].item<double>();
}

void Trainer::surviving(const std::function<void()>& body) {
  // A worker that dies at the same step each time will not be cured by more restarts.
  constexpr int most_restarts = 3;
  for (int restarts = 0; true; ++restarts) {
    try {
      if (restarts > 0) team_.restart();
      return body();
    } catch (const WorkerLost& lost) {
      const std::string_view message = lost.what();
      // The notice leaves out the advice and any backtrace, which follow the first semicolon.
      const std::string_view cause = message.substr(0, message.find(';'));
      if (restarts == most_restarts)  // `fail` would escape the newlines of the backtrace.
        throw Error(cat("giving up after ", restarts, " restarts in a row: ", message));
      warn(cause, "; restarting it");
    }
  }
}

std::vector<Shared> Trainer::variables() const {
  std::vector<Shared> all = net_.variables();
  for (const Shared& state : options_.optimizer.state()) all.push_back(state);
  return all;
}

}  // namespace tutti::app
