// A language model's logits, tokens times vocabulary, can outweigh all its other activations. This
// op makes them a block of tokens at a time, and takes the losses and the gradients from each block
// before the next overwrites it. cross_entropy.cpp has its decomposition.
#include <map>

#include "compile/ops/build.hpp"
#include "compile/ops/program_builder.hpp"
#include "compile/schedule/step_work.hpp"
#include "core/fast_paths.hpp"

namespace tutti::detail {
namespace {

using std::int64_t;
using Part = WorkList::Part;
using Kernel = op::LinearCrossEntropy;

constexpr int64_t least_classes = 4096;

// The linear layer that made some logits. `x` is empty if none did.
struct Layer {
  explicit Layer(Expr value) {
    const Dim classes = value.dims().back();
    for (; !node_of(value).as<op::Matmul>(); value = Expr(operand(value))) {
      bypassed.push_back(value);
      if (is_map(value, Fn::add) && is_empty(bias) &&
          node_of(operand(value, 1)).as<op::Broadcast>()) {
        bypassed.push_back(operand(value, 1));
        bias = operand(bypassed.back());
        if (rank_of(bias) == 0 || bias.dims().back() != classes || product(bias.dims()) != classes)
          return;
      } else if (!node_of(value).as<op::Reshape>() &&
                 !(is_map(value, Fn::cast) && value.dtype() == DType::f32)) {
        return;
      }
      if (rank_of(operand(value)) < 2 || operand(value).dims().back() != classes) return;
    }
    bypassed.push_back(value);
    const op::Matmul& matmul = *node_of(value).as<op::Matmul>();
    if (rank_of(value) != 2 || matmul.transpose_a || matmul.transpose_b || matmul.padded) return;
    x = operand(value);
    find_weights(operand(value, 1));
  }

  // Looks through a transpose, and through a cast of one.
  void find_weights(const Expr& matrix) {
    const Expr& uncast = is_map(matrix, Fn::cast) ? operand(matrix) : matrix;
    const auto* transpose = node_of(uncast).as<op::Transpose>();
    transposed = transpose != nullptr && transpose->permutation[0] == 1;
    weights = transposed ? cast(operand(uncast), matrix.dtype()) : matrix;
    if (transposed) bypassed.push_back(matrix);
    if (transposed && !same_value(uncast, matrix)) bypassed.push_back(uncast);
  }

  Expr x, weights, bias;
  bool transposed = false;
  Exprs bypassed;  // See op::Composite.
};

// The launches for one block after another. The op's outputs are followed by four of scratch, which
// the scheduler adds: a block of logits, two numbers for each row, and a block's bias gradient.
class Blocks {
 public:
  Blocks(const Kernel& kernel, const Sizes& node)
      : op_(kernel),
        dtype_(node.in[0].dtype),
        depth_(node.in[0].shape[1]),
        classes_(node.in[numbers].shape[0]),
        losses_(static_cast<int>(node.in.size())),
        logits_(losses_ + static_cast<int>(node.out.size()) - 4) {}

  void add(Share rows) {
    rows_ = rows;
    calls_ = 0;
    const Part x = at(Kernel::x, depth_, dtype_);
    const Part weights{Kernel::weights, 0}, logits{logits_, 0};
    call(matmul(rows.count, depth_, classes_, false, op_.transposed), {x, weights, logits});
    find_losses();
    if (!op_.has_gradients()) return;
    replace_by_gradient();
    if (op_.gradients[Kernel::x]) {
      call(matmul(rows.count, classes_, depth_, false, !op_.transposed),
           {logits, weights, at(gradient(Kernel::x), depth_, dtype_)});
    }
    if (!op_.gradients[Kernel::weights]) return;
    work::Matmul sum = matmul(depth_, rows.count, classes_, true, false);
    if (op_.transposed) std::swap(sum.m, sum.n);
    sum.accumulate = op_.accumulate || rows.first > 0;
    sum.gives_f32 = op_.gives_f32;
    call(
        sum,
        {op_.transposed ? logits : x, op_.transposed ? x : logits, {gradient(Kernel::weights), 0}});
  }

  WorkList list;

 private:
  enum Input : int { labels = 2, numbers, bias };

  int gradient(Kernel::Operand operand) const { return losses_ + op_.result_for(operand); }
  Part at(int buffer, int64_t width = 1, DType dtype = DType::f32) const {
    return {buffer, static_cast<std::size_t>(rows_.first * width) * size_of(dtype)};
  }
  work::Matmul matmul(int64_t m, int64_t k, int64_t n, bool transpose_a, bool transpose_b) const {
    return {dtype_, 1, m, k, n, transpose_a, transpose_b};
  }

  // A program over the block, and the values that both programs start from.
  struct Program {
    ProgramBuilder p;
    int logit = 0, zero = 0, is_label = 0, is_ignored = 0;
  };
  Program program() const {
    ProgramBuilder p(DType::f32, {rows_.count, classes_});
    int logit = p.load({logits_, 0}, {classes_, 1}, dtype_);
    if (op_.has_bias) logit = p(Fn::add, logit, p.load({bias, 0}, {0, 1}));
    const int label = p.load(at(labels), {1, 0});
    const int zero = p.number(0);
    const int is_label = p(Fn::equal, label, p.load({numbers, 0}, {0, 1}));
    const int is_ignored = p(Fn::less, label, zero);
    return {std::move(p), logit, zero, is_label, is_ignored};
  }

  void find_losses() {
    auto [p, logit, zero, is_label, is_ignored] = program();
    p.work.form = work::Elementwise::Form::rows;
    p.work.lines = {rows_.count, classes_, 1};
    const int top = p.over_row(ReduceOp::max, logit);
    const int shifted = p(Fn::sub, logit, top);
    const int total = p.over_row(ReduceOp::sum, p(Fn::exp, shifted));
    const int picked = p.over_row(ReduceOp::sum, p(Fn::where, is_label, shifted, zero));
    p.store_reduced(p(Fn::where, is_ignored, zero, p(Fn::sub, p(Fn::log, total), picked)),
                    at(losses_));
    p.store_reduced(p(Fn::where, is_ignored, zero, top), at(logits_ + 1));
    p.store_reduced(p(Fn::div, p.number(1), total), at(logits_ + 2));
    call(p.work, p.buffers);
  }

  void replace_by_gradient() {
    auto [p, logit, zero, is_label, is_ignored] = program();
    const int power = p(Fn::exp, p(Fn::sub, logit, p.load(at(logits_ + 1), {1, 0})));
    const int chance = p(Fn::mul, power, p.load(at(logits_ + 2), {1, 0}));
    const int error = p(Fn::sub, chance, p(Fn::where, is_label, p.number(1), zero));
    const int scaled = p(Fn::mul, error, p.load(at(losses_ - 1), {1, 0}));
    const int result = p(Fn::where, is_ignored, zero, scaled);
    p.store(p.cast(result, dtype_), {logits_, 0});
    if (!op_.gradients[Kernel::bias]) return call(p.work, p.buffers);
    const Part total{gradient(Kernel::bias), 0}, term{logits_ + 3, 0};
    p.work.form = work::Elementwise::Form::sums;
    p.work.lines = {1, rows_.count, classes_};
    p.store_reduced(result, rows_.first == 0 ? total : term);
    call(p.work, p.buffers);
    if (rows_.first > 0)
      call(reduce_work(DType::f32, classes_, ReduceOp::sum), {total, term, total});
  }

  // Later blocks of one size have the same works, which are prepared once.
  void call(const Work& work, std::vector<Part> buffers) {
    const auto [entry, is_new] = works_.emplace(std::tuple(rows_.first == 0, rows_.count, calls_++),
                                                static_cast<int>(list.works.size()));
    if (is_new) list.works.push_back(work);
    list.calls.push_back({entry->second, std::move(buffers)});
  }

  const Kernel& op_;
  DType dtype_;
  int64_t depth_, classes_;
  int losses_, logits_;  // The first output, and the first of scratch.
  Share rows_{};         // The current block.
  int calls_ = 0;        // Within it.
  std::map<std::tuple<bool, int64_t, int>, int> works_;
};

}  // namespace

Expr with_linear_kernel(const Expr& plain, const Expr& logits, const Expr& labels) {
  const Dim classes = logits.dims().back();
  if (classes.fixed() < least_classes || is_at_expert(logits) ||
      !is_enabled(FastPath::blocked_logits))
    return plain;
  const Layer layer(logits);
  if (is_empty(layer.x) || (layer.x.dtype() != DType::f32 && layer.x.dtype() != DType::bf16) ||
      rows_in(layer.weights.dims()) > 0 || rows_in(layer.x.dims()[0]) > 1 ||
      layer.x.dims()[1] != layer.weights.dims()[layer.transposed ? 1 : 0])
    return plain;
  Exprs inputs{layer.x, layer.weights, reshaped(labels, {layer.x.dims()[0]}),
               arange(classes, DType::f32)};
  if (!is_empty(layer.bias)) inputs.push_back(cast(reshaped(layer.bias, {classes}), DType::f32));
  const Expr losses = make(Kernel{layer.transposed, !is_empty(layer.bias)}, std::move(inputs));
  if (node_of(losses).row_use != RowUse::keeps) return plain;
  Exprs forms{plain, cast(reshaped(losses, plain.dims()), plain.dtype())};
  forms.insert(forms.end(), layer.bypassed.begin(), layer.bypassed.end());
  return make(op::Composite{}, std::move(forms));
}

int op::LinearCrossEntropy::result_for(Operand operand) const {
  return 1 + static_cast<int>(std::count(gradients.begin(), gradients.begin() + operand, true));
}

void op::LinearCrossEntropy::infer(Inference& node) const {
  node.result(DType::f32, {node.in(x).dims()[0]});
  if (gradients[x]) node.result_like(node.in(x));
  if (gradients[weights])
    node.result(gives_f32 ? DType::f32 : node.in(weights).dtype(), node.in(weights).dims());
  if (gradients[bias]) node.result(DType::f32, node.in(3).dims());
  if (has_gradients()) node.contracts_rows();
}

Exprs op::LinearCrossEntropy::gradient(const Backward& node) const {
  constexpr std::array positions{0, 1, 4};  // Among the inputs, by Operand.
  LinearCrossEntropy backward = *this;
  backward.gradients = {node.wanted[0], node.wanted[1], has_bias && node.wanted[positions[bias]]};
  Exprs inputs = node.in;
  inputs.push_back(node.dy());
  const Exprs results = make_all(backward, std::move(inputs));
  Exprs terms(node.in.size());
  for (const Operand operand : {x, weights, bias}) {
    if (backward.gradients[operand])
      terms[positions[operand]] = results[backward.result_for(operand)];
  }
  return terms;
}

WorkList op::LinearCrossEntropy::work(const Sizes& node) const {
  const int64_t count = node.in[0].shape[0];
  const int64_t parts = std::max<int64_t>((count + block - 1) / block, 1);
  Blocks blocks(*this, node);
  for (int64_t part = 0; part < parts; ++part) blocks.add(share_of(count, parts, part));
  return std::move(blocks.list);
}

}  // namespace tutti::detail
