// Cross entropy, with PyTorch's options. For targets p, class weights w and smoothing s over C
// classes, the loss is -sum over c of w[c] ((1 - s) p[c] + s / C) log_softmax(logits)[c].
#include "compile/ops/build.hpp"

namespace tutti::detail {
namespace {

Expr smoothed(const Expr& loss, const Expr& weighted_logs, double smoothing) {
  return smoothing == 0 ? loss : (1 - smoothing) * loss - smoothing * mean(weighted_logs, -1);
}

Expr with_soft_targets(const Expr& logits, const Expr& targets, const Expr& weights,
                       const CrossEntropyOptions& options) {
  require_same_dtype(logits, targets);
  if (options.ignore) refuse("`ignore` is for labels, but ", describe(targets), " holds floats");
  const Expr logs = is_empty(weights) ? log_softmax(logits, -1) : log_softmax(logits, -1) * weights;
  // A class that is ruled out by a logit of minus infinity costs nothing if its target is 0.
  const Expr p = with_dims("targets", targets, logits.dims());
  const Expr terms = p * where(logical_and(equal(p, 0), isinf(logs)), 0, logs);
  const Expr losses = smoothed(-sum(terms, -1), logs, options.smoothing);
  return options.mean ? mean(losses) : losses;
}

// The loss of each label in `column`, in a form that fuses. It and its gradient are then one loop
// each, and nothing of the logits' size is stored but they and their gradient. `masked` is the
// logits, with zeros wherever `counts` is false. `logits` is empty if they are needed anyway.
Expr over_many_classes(const Expr& logits, const Expr& masked, const Expr& column,
                       const Expr& counts, const std::string& subject) {
  const Dim classes = masked.dims().back();
  const bool fits_f32 = classes.fixed() && *classes.fixed() <= 1 << 24;
  const Expr numbers = arange(classes, fits_f32 ? DType::f32 : DType::i64);
  const Expr label = make(op::Take{0, false, subject}, {numbers, column});  // This checks them.
  const Expr shifted = below_row_maximum(masked);
  const Expr is_label = equal(broadcast(label, shifted.dims()), numbers);
  Expr plain = log(sum(exp(shifted), -1)) - sum(where(is_label, shifted, 0), -1);
  if (!fits_f32 || is_empty(logits)) return plain;
  return with_linear_kernel(plain, logits, is_empty(counts) ? label : where(counts, label, -1));
}

Expr with_labels(const Expr& given, const Expr& labels, const Expr& weights,
                 const CrossEntropyOptions& options) {
  require_indices(labels);
  const int classes = rank_of(labels);
  if (rank_of(given) != classes + 1) {
    refuse("the logits ", describe(given), " need the axes of the labels ", describe(labels),
           ", and then one for the classes");
  }
  const std::string subject = index_subject(labels, "label");
  Expr column = expand_dims(labels, -1);
  Expr logits = make(op::Identity{}, {given});
  Expr counts;
  if (options.ignore) {
    // The logits of an ignored label may be anything, since they are often those of padding.
    counts = not_equal(cast(column, DType::i64), *options.ignore);
    column = where(counts, column, 0);
    logits = where(counts, logits, 0);
  }
  const Expr logs = log_softmax(logits, -1);
  Expr losses =
      has_long_rows(logits) && labels.dims() == Dims(logits.dims().begin(), logits.dims().end() - 1)
          ? over_many_classes(options.smoothing == 0 ? given : Expr(), logits, column, counts,
                              subject)
          : -squeeze(pick_along(logs, column, classes, subject), -1);
  Expr shares = ones_like(losses);
  if (!is_empty(weights)) {
    shares = shares * make(op::Take{0, false, subject}, {weights, squeeze(column, -1)});
    losses = losses * shares;
  }
  losses = smoothed(losses, is_empty(weights) ? logs : logs * weights, options.smoothing);
  if (options.ignore) {
    for (Expr* each : {&losses, &shares}) *each = where(squeeze(counts, -1), *each, 0);
  }
  if (!options.mean) return losses;
  return options.ignore || !is_empty(weights) ? sum(losses) / sum(shares) : mean(losses);
}

}  // namespace
}  // namespace tutti::detail

namespace tutti {

using namespace detail;

Expr cross_entropy(Arg logits, Arg labels) {
  return cross_entropy(std::move(logits), std::move(labels), {});
}

Expr cross_entropy(Arg logits, Arg targets, const CrossEntropyOptions& options) {
  const LocationScope location("cross_entropy", logits);
  require_float(logits.value);
  if (!(options.smoothing >= 0 && options.smoothing <= 1))
    refuse("the smoothing must be between 0 and 1, not ", options.smoothing);
  Expr weights = options.weights;
  if (!is_empty(weights)) {
    require_same_dtype(logits.value, weights);
    weights = with_dims("weights", weights, {logits.value.dims()[resolve(-1, logits.value)]});
  }
  const bool is_soft =
      is_float(targets.value.dtype()) && rank_of(targets.value) == rank_of(logits.value);
  return (is_soft ? with_soft_targets(logits.value, targets.value, weights, options)
                  : with_labels(logits.value, targets.value, weights, options));
}

}  // namespace tutti
