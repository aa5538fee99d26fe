// The prompt's ops that models are made of: convolutions, pooling, attention, norms and loops.
#include "master/scope_exit.hpp"
#include "repl/language/ops.hpp"

namespace tutti::detail::prompt {
namespace {

Conv1dOptions conv1d_options(const Operands& a) {
  return {a.integer(2, 1), a.integer(3), a.integer(4, 1), a.integer(5, 1)};
}
ConvOptions conv2d_options(const Operands& a) {
  return {a.size(2, 1), a.size(3, 0), a.size(4, 1), a.integer(5, 1)};
}
Conv3dOptions conv3d_options(const Operands& a) {
  return {a.size3(2, 1), a.size3(3, 0), a.size3(4, 1), a.integer(5, 1)};
}

template <Expr (*op)(Arg, Size2, PoolOptions)>
Value pooling(const Operands& a) {
  const Size2 window = a.size(1, 1);
  return {op(a.floats(0), window,
             {a.size(2, window), a.size(3, 0), a.integer(4) != 0, a.integer(5, 1) != 0})};
}

template <Expr (*op)(Arg, Dim, Dim)>
Value adaptive_pooling(const Operands& a) {
  const std::vector<Dim> size = a.dims(1);
  if (size.size() != 2) reject(a.term(1).span, "expected [height, width]");
  return {op(a.floats(0), size[0], size[1])};
}

Value resized(const Operands& a) {
  const auto mode = a.has(2) ? choice_of(a.term(2), {"nearest", "linear"}) : 0;
  return {resize(a.floats(0), a.dims(1), static_cast<Interpolation>(mode), a.integer(3) != 0)};
}

Value entropy(const Operands& a) {
  return {cross_entropy(a.floats(0), a.expr(1),
                        {a.has(2) ? std::optional(a.integer(2)) : std::nullopt, a.optional(3),
                         a.real(4), a.integer(5) != 0})};
}

Value attended(const Operands& a) {
  return {attention(a.floats(0), a.floats(1), a.floats(2),
                    {a.optional(3, DType::boolean), a.optional(4), a.integer(5) != 0, a.real(6),
                     a.has(7) ? std::optional(a.real(7)) : std::nullopt})};
}

NormOptions norm_options(const Operands& a, int first) {
  return {a.optional(first), a.optional(first + 1), a.real(first + 2, NormOptions().epsilon)};
}

// With any of its options it gives [states, h], and for an LSTM also c.
Value recurred(const Operands& a) {
  const auto cell = static_cast<Cell>(choice_of(a.term(2), {"tanh", "relu", "lstm", "gru"}));
  if (!a.has(3) && !a.has(4) && !a.has(5) && !a.has(6) && !a.has(7))
    return {recurrence(a.floats(0), a.floats(1), cell)};
  const auto [states, h, c] = recurrence(
      a.floats(0), a.floats(1), cell,
      {a.optional(3), a.optional(4), a.optional(5), a.optional(6, {}), a.integer(7) != 0});
  return list_of(cell == Cell::lstm ? Exprs{states, h, c} : Exprs{states, h});
}

std::span<const Term> items_of(const Operands& a, int at) {
  if (!a.has(at)) return {};
  if (!a.term(at).is(Term::Kind::list)) reject(a.term(at).span, "expected a list, such as [a, b]");
  return a.term(at).parts;
}

// scan([h = 0.], [x = xs], [h + x], [h]) gives a list: the final carries, then the stacked outputs.
Value scanned(const Operands& a) {
  Evaluator& evaluator = a.evaluator;
  const auto bound_values = [&](int at) {
    return map_to_vector(items_of(a, at), [&](const Term& item) {
      if (!item.is(Term::Kind::assign)) reject(item.span, "expected NAME = VALUE");
      return evaluator.expr(item[1]);
    });
  };
  const auto step = [&](const Exprs& carries, const Exprs& elements) -> ScanStep {
    const ScopeExit restore([&, outer = evaluator.locals] { evaluator.locals = outer; });
    for (const auto& [at, values] : {std::pair(0, &carries), {1, &elements}}) {
      for (std::size_t i = 0; const Term& item : items_of(a, at))
        evaluator.locals[name_in(item[0])] = {(*values)[i++]};
    }
    const auto evaluated = [&](int at) {
      return map_to_vector(items_of(a, at), [&](const Term& item) { return evaluator.expr(item); });
    };
    return {evaluated(2), evaluated(3)};
  };
  const ScanOptions options{a.has(4) ? std::optional(a.dim(4)) : std::nullopt, a.integer(5) != 0};
  auto [results, outputs] = scan(step, bound_values(0), bound_values(1), options);
  results.insert(results.end(), outputs.begin(), outputs.end());
  return list_of(results);
}

#define TUTTI_CONV "x, weights, stride=1, padding=0, dilation=1, groups=1"
#define TUTTI_NORM "weight=none, bias=none, epsilon=1e-5"
#define TUTTI_POOL "images, window, stride=window, padding=0, ceil_mode=false, count_padding=true"
// clang-format off
constexpr OpEntry layer_op_table[] = {
    {"conv1d", TUTTI_CONV, TUTTI_BUILD(conv1d(a.floats(0), a.floats(1), conv1d_options(a)))},
    {"conv2d", "images, weights, stride=1, padding=0, dilation=1, groups=1",
     TUTTI_BUILD(conv2d(a.floats(0), a.floats(1), conv2d_options(a)))},
    {"conv3d", TUTTI_CONV, TUTTI_BUILD(conv3d(a.floats(0), a.floats(1), conv3d_options(a)))},
    {"conv_transpose1d", TUTTI_CONV ", output_padding=0",
     TUTTI_BUILD(conv_transpose1d(a.floats(0), a.floats(1), conv1d_options(a), a.integer(6)))},
    {"conv_transpose2d", TUTTI_CONV ", output_padding=0",
     TUTTI_BUILD(conv_transpose2d(a.floats(0), a.floats(1), conv2d_options(a), a.size(6, 0)))},
    {"conv_transpose3d", TUTTI_CONV ", output_padding=0",
     TUTTI_BUILD(conv_transpose3d(a.floats(0), a.floats(1), conv3d_options(a), a.size3(6, 0)))},
    {"max_pool2d", TUTTI_POOL, pooling<max_pool2d>},
    {"avg_pool2d", TUTTI_POOL, pooling<avg_pool2d>},
    {"adaptive_max_pool2d", "images, shape", adaptive_pooling<adaptive_max_pool2d>},
    {"adaptive_avg_pool2d", "images, shape", adaptive_pooling<adaptive_avg_pool2d>},
    {"resize", "x, shape, mode=nearest, align_corners=false", resized},
    {"cross_entropy", "logits, labels, ignore=none, weights=none, smoothing=0, mean=false", entropy},
    {"attention", "queries, keys, values, mask=none, bias=none, causal=false, dropout=0, scale=auto",
     attended},
    {"layer_norm", "x, " TUTTI_NORM, TUTTI_BUILD(layer_norm(a.floats(0), norm_options(a, 1)))},
    {"rms_norm", "x, " TUTTI_NORM, TUTTI_BUILD(rms_norm(a.floats(0), norm_options(a, 1)))},
    {"group_norm", "x, groups, " TUTTI_NORM,
     TUTTI_BUILD(group_norm(a.floats(0), a.integer(1), norm_options(a, 2)))},
    {"recurrence", "inputs, weights, cell, h=0, c=0, bias=none, lengths=none, reverse=false",
     recurred},
    {"scan", "carries, sequences, next, outputs=[], length=auto, reverse=false", scanned},
};
// clang-format on
#undef TUTTI_CONV
#undef TUTTI_NORM
#undef TUTTI_POOL

}  // namespace

std::span<const OpEntry> layer_ops() { return layer_op_table; }

}  // namespace tutti::detail::prompt
