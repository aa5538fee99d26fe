// The gradient of a scan is a scan in the other direction. Its step computes the cheap parts of the
// forward step again, from the values that the forward scan saved, and then goes back through it.
//   forward:   h[t + 1] = f(h[t], x[t], w)
//   backward:  dh[t], dx[t], dw[t] = f'(dh[t + 1] + dy[t]);  dw = the sum of all dw[t]
// That sum is taken after the loop wherever it can be. A weight's terms h[t]^T dz[t] so become one
// large matmul, and the loop itself contracts no rows.
#include <algorithm>
#include <numeric>

#include "compile/ops/build.hpp"
#include "compile/ops/scan_tracer.hpp"

namespace tutti::detail {
namespace {

// [steps, k, n] as [steps * k, n].
Expr steps_joined(const Expr& x) { return reshaped(x, {x.dims()[0] * x.dims()[1], x.dims()[2]}); }

using Later = std::function<Expr()>;  // Makes a value once the backward scan has its results.

// One scatter of all the steps' values, whose axis of steps joins that of the indices.
Later summed_scatter(const op::ScatterAdd& op, const Later& values, const Later& indices) {
  return [=] {
    const int axis = op.take.axis;
    const auto moved = [&](const Expr& x) {
      std::vector<int> order(rank_of(x));
      std::iota(order.begin(), order.end(), 0);
      std::rotate(order.begin(), order.begin() + 1, order.begin() + axis + 1);
      Expr y = transpose(x, order);
      if (!op.take.along) return y;
      Dims dims = y.dims();
      dims[axis + 1] = dims[axis] * dims[axis + 1];
      dims.erase(dims.begin() + axis);
      return reshaped(y, std::move(dims));
    };
    return make(op, {moved(values()), op.take.along ? moved(indices()) : indices()});
  };
}

class BackwardScan {
 public:
  BackwardScan(const op::Scan& scan, const Backward& node)
      : body_(*scan.body),
        node_(node),
        graph_(body_.graph()),
        tracer_(scan.length, !scan.reverse),
        forward_(graph_.size()),
        gradients_(graph_.size()) {}

  Exprs run() {
    replay_forward();
    const std::vector<int> carried = seed();
    sweep();
    std::vector<Later> totals(body_.parameters.size());
    for (const int i : carried) {
      const Expr& parameter = body_.parameters[i];
      const Expr& gradient = gradient_of(parameter);
      totals[i] = add_next(is_empty(gradient) ? zeros_like(parameter) : gradient);
    }
    for (int i = body_.carries; i < std::ssize(totals); ++i) {
      const Expr& gradient = gradient_of(body_.parameters[i]);
      if (is_empty(gradient) || !node_.wanted[i]) continue;
      totals[i] = i < body_.carries + body_.sequences ? stacked(gradient) : summed(gradient);
    }
    if (!next_.empty() || !outputs_.empty()) results_ = tracer_.finish(next_, outputs_);
    return map_to_vector(totals, [](const Later& total) { return total ? total() : Expr(); });
  }

 private:
  Expr& gradient_of(const Expr& value) {
    Exprs& gradients = gradients_[graph_.id(value)];
    gradients.resize(node_of(value).results.size());
    return gradients[index_of(value)];
  }
  Exprs replayed(const Exprs& values) const {
    return map_to_vector(values,
                         [&](const Expr& x) { return forward_[graph_.id(x)][index_of(x)]; });
  }

  // Gives each value of the forward step its counterpart in the backward one.
  void replay_forward() {
    for (NodeId id = 0; id < graph_.size(); ++id) forward_[id].resize(graph_[id].results.size());
    for (int i = body_.carries; i < std::ssize(body_.parameters); ++i) {
      forward_[graph_.id(body_.parameters[i])][0] =
          i < body_.carries + body_.sequences ? tracer_.step_of(node_.in[i]) : node_.in[i];
    }
    for (int i = body_.carries; i < std::ssize(body_.results); ++i) {
      Expr& saved = forward_[graph_.id(body_.results[i])][index_of(body_.results[i])];
      if (is_empty(saved)) saved = tracer_.step_of(node_.out[i]);
    }
    for (NodeId id = 0; id < graph_.size(); ++id) {
      if (std::ranges::none_of(forward_[id], is_empty)) continue;
      const auto location = LocationScope::overriding(graph_[id].origin);
      forward_[id] = make_all(graph_[id].op, replayed(graph_[id].inputs));
    }
  }

  // Starts from the gradients for the scan's results. Returns the carries that have one.
  std::vector<int> seed() {
    std::vector<bool> given = map_to_vector(node_.out_gradients, std::not_fn(is_zeros));
    const std::vector<bool> reached = find_needed(body_, graph_, given, true);
    std::vector<int> carried;
    for (int i = 0; i < std::ssize(given); ++i) {
      const Expr& result = body_.results[i];
      if (!is_float(result.dtype())) continue;
      if (i < body_.carries && (given[i] || reached[graph_.id(body_.parameters[i])])) {
        accumulate(gradient_of(result), tracer_.carry(node_.out_gradients[i]));
        carried.push_back(i);
      } else if (given[i]) {
        accumulate(gradient_of(result), tracer_.step_of(node_.out_gradients[i]));
      }
    }
    return carried;
  }

  void sweep() {
    Exprs changing;
    for (int i = 0; i < std::ssize(body_.parameters); ++i) {
      if (i < body_.carries || node_.wanted[i]) changing.push_back(body_.parameters[i]);
    }
    const std::vector<bool> varying = find_varying(graph_, changing, graph_.size() - 1);
    const auto varies = [&](const Expr& x) { return is_float(x.dtype()) && varying[graph_.id(x)]; };
    for (NodeId id = graph_.size() - 1; id >= 0; --id) {
      const Node& node = graph_[id];
      if (gradients_[id].empty() || !varying[id] || node.inputs.empty()) continue;
      const auto location = LocationScope::overriding(detail::gradient_of(node.origin));
      Exprs given = gradients_[id];
      for (std::size_t i = 0; i < given.size(); ++i) {
        if (is_empty(given[i])) given[i] = zeros_like(forward_[id][i]);
      }
      const std::vector<bool> wanted = map_to_vector(node.inputs, varies);
      const Exprs terms =
          apply_gradient_rule(node.op, {replayed(node.inputs), forward_[id], given, wanted});
      for (std::size_t i = 0; i < terms.size(); ++i) {
        if (wanted[i] && !is_empty(terms[i]))
          accumulate(gradient_of(node.inputs[i]), broadcast(terms[i], node.inputs[i].dims()));
      }
    }
  }

  // Makes `value` the next value of the carry that is next in order.
  Later add_next(const Expr& value) {
    next_.push_back(value);
    return [this, index = next_.size() - 1] { return results_[index]; };
  }

  // The value at every step.
  Later stacked(const Expr& value) {
    if (Expr sequence = tracer_.sequence_behind(value); !is_empty(sequence))
      return [sequence] { return sequence; };
    const auto [entry, is_new] =
        output_of_.try_emplace({node_of(value).serial, index_of(value)}, outputs_.size());
    if (is_new) outputs_.push_back(value);
    return [this, index = entry->second] { return results_[next_.size() + index]; };
  }

  // The sum of the value over the steps. It passes through linear ops, and joins a contraction.
  Later summed(const Expr& value, int depth = 0) {
    constexpr int deepest = 32;
    const Node& node = node_of(value);
    const auto* map = node.as<op::Map>();
    const bool is_linear = (map != nullptr && (map->fn == Fn::add || map->fn == Fn::neg)) ||
                           node.as<op::Reshape>() || node.as<op::Transpose>();
    if (is_linear && depth < deepest && ++passed_ < graph_.size() * deepest) {
      const auto parts =
          map_to_vector(node.inputs, [&](const Expr& x) { return summed(x, depth + 1); });
      return [parts, op = node.op] {
        return make(op, map_to_vector(parts, [](const Later& part) { return part(); }));
      };
    }
    if (const auto* matmul = node.as<op::Matmul>(); matmul != nullptr && rank_of(value) == 2) {
      return [a = stacked(node.inputs[0]), b = stacked(node.inputs[1]), op = *matmul] {
        const Expr left = op.transpose_a ? a() : transpose(a(), {0, 2, 1});
        const Expr right = op.transpose_b ? transpose(b(), {0, 2, 1}) : b();
        return make(op::Matmul{true, false}, {steps_joined(left), steps_joined(right)});
      };
    }
    if (const auto* total = node.as<op::Reduction>(); total && total->reduce_op == ReduceOp::sum) {
      // Only the rows wait for the end. The other axes are summed in the loop, to stack less.
      const Expr& x = node.inputs[0];
      std::vector<int> inside;
      std::vector<int> after{0};
      for (const int axis : total->axes) {
        if (rows_in(x.dims()[axis]) == 0) inside.push_back(axis);
        after.push_back(axis + 1);
      }
      return [terms = stacked(sum(x, inside, true)), after] { return sum(terms(), after); };
    }
    if (const auto* scatter = node.as<op::ScatterAdd>())
      return summed_scatter(*scatter, stacked(node.inputs[0]), stacked(node.inputs[1]));
    // The rounding error of a running total grows with the steps, so it is kept in f64.
    const Expr so_far = tracer_.carry(full(value.dims(), 0, DType::f64));
    return [total = add_next(so_far + cast(value, DType::f64)), dtype = value.dtype()] {
      return cast(total(), dtype);
    };
  }

  const ScanBody& body_;
  const Backward& node_;
  const Graph graph_;
  ScanTracer tracer_;
  std::vector<Exprs> forward_, gradients_;  // By node of the forward step, and by its result.
  Exprs next_, outputs_, results_;          // Of the backward scan.
  std::map<std::pair<std::uint64_t, int>, std::size_t> output_of_;  // By serial and index.
  int passed_ = 0;  // The linear ops that `summed` has gone through. Shared ones count each time.
};

}  // namespace

Exprs op::Scan::gradient(const Backward& node) const { return BackwardScan(*this, node).run(); }

}  // namespace tutti::detail
