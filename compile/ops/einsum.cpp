// Einstein summation, made of transposes, sums and matmuls. Each axis gets a label. Operands are
// then contracted two at a time, each pair by one batched matmul, until one is left.
#include <algorithm>
#include <map>
#include <tuple>

#include "compile/ops/build.hpp"

namespace tutti::detail {
namespace {

// A letter is its own label. The axes that "..." stands for are -1, -2 and so on, from the last.
using Labels = std::vector<int>;

constexpr std::size_t most_einsum_operands = 64;

struct Labelled {
  int axis_of(int label) const {
    return static_cast<int>(std::ranges::find(labels, label) - labels.begin());
  }

  Expr value;
  Labels labels;  // One for each axis.
};

bool has_label(const Labels& labels, int label) { return std::ranges::count(labels, label) > 0; }

Labels labels_if(Labels labels, auto keeps) {
  std::erase_if(labels, [&](int label) { return !keeps(label); });
  return labels;
}

Labels in_a_row(std::initializer_list<Labels> groups) {
  Labels labels;
  for (const Labels& group : groups) labels.insert(labels.end(), group.begin(), group.end());
  return labels;
}

// 0, 1, 2 and so on along one axis of `x`, with length 1 on its other axes.
Expr positions_along(const Expr& x, int axis) {
  Dims dims(x.dims().size(), 1);
  dims[axis] = x.dims()[axis];
  return reshaped(arange(x.dims()[axis]), std::move(dims));
}

// Reads the subscripts of one operand or of the result, in which "..." stands for `unnamed` axes.
Labels read_labels(std::string_view text, int unnamed) {
  Labels labels;
  const std::size_t dots = text.find("...");
  for (std::size_t at = 0; at < text.size(); ++at) {
    const char letter = text[at];
    if (at == dots) {
      for (int label = -unnamed; label < 0; ++label) labels.push_back(label);
      at += 2;
    } else if ((letter >= 'a' && letter <= 'z') || (letter >= 'A' && letter <= 'Z')) {
      labels.push_back(letter);
    } else {
      refuse("the subscripts '", text, "' may hold only letters, and '...' once");
    }
  }
  return labels;
}

class Einsum {
 public:
  Einsum(std::string_view subscripts, const Exprs& operands) {
    std::string text(subscripts);
    std::erase(text, ' ');
    const std::size_t arrow = text.find("->");
    read_operands(std::string_view(text).substr(0, arrow), operands);
    if (arrow == std::string::npos) {
      imply_result();
    } else {
      read_result(std::string_view(text).substr(arrow + 2));
    }
  }

  Expr evaluate() {
    for (Labelled& term : terms_) term = without_repeats(without_broadcasts(term));
    for (Labelled& term : terms_) term = summed_to(term, needed_beside(term, term));
    while (terms_.size() > 1) {
      const auto [first, second] = cheapest_pair();
      terms_[first] = contracted(terms_[first], terms_[second]);
      terms_.erase(terms_.begin() + second);
    }
    return arranged(terms_[0], result_);
  }

 private:
  void read_operands(std::string_view text, const Exprs& operands) {
    const auto count = static_cast<std::size_t>(std::ranges::count(text, ',')) + 1;
    if (count != operands.size())
      refuse('\'', text, "' is for ", counted(count, "operand"), ", not ", operands.size());
    if (count > most_einsum_operands)
      refuse("it takes at most ", most_einsum_operands, " operands; use several calls");
    for (const Expr& operand : operands) {
      require_same_dtype(operands[0], operand);
      const std::string_view own = text.substr(0, text.find(','));
      text.remove_prefix(std::min(own.size() + 1, text.size()));
      const int unnamed = rank_of(operand) - static_cast<int>(read_labels(own, 0).size());
      const Labels labels = read_labels(own, unnamed);
      if (std::ssize(labels) != rank_of(operand))
        refuse('\'', own, "' must have one letter for each axis of ", describe(operand));
      most_unnamed_ = std::max(most_unnamed_, unnamed);
      for (int axis = 0; axis < rank_of(operand); ++axis) note_extent(labels[axis], operand, axis);
      terms_.push_back({widened_for_sums(operand), labels});
    }
  }

  void note_extent(int label, const Expr& operand, int axis) {
    const Dim extent = operand.dims()[axis];
    Dim& known = extents_.try_emplace(label, extent).first->second;
    const bool differs = rows_in(known) != rows_in(extent) || (known.fixed() && extent.fixed());
    if (known != extent && known != 1 && extent != 1 && differs) {
      refuse('\'', label < 0 ? "..." : std::string(1, static_cast<char>(label)),
             "' has the extent ", extent, " at axis ", axis, " of ", describe(operand), ", but ",
             known, " before; they must be equal, or one must be 1");
    }
    known = broadcast_dims({known}, {extent})[0];
  }

  // Without "->", the result has the unnamed axes, then the letters that occur once, in order.
  void imply_result() {
    for (const auto& [label, extent] : extents_) {
      std::ptrdiff_t uses = 0;
      for (const Labelled& term : terms_) uses += std::ranges::count(term.labels, label);
      if (label < 0 || uses == 1) result_.push_back(label);
    }
  }

  void read_result(std::string_view text) {
    result_ = read_labels(text, most_unnamed_);
    for (const int label : result_) {
      if (extents_.contains(label) && std::ranges::count(result_, label) == 1) continue;
      refuse('\'', static_cast<char>(label),
             "' must be in an operand, and only once in the result '", text, '\'');
    }
  }

  Dims extents_of(const Labels& labels) const {
    Dims dims;
    for (const int label : labels) dims.push_back(extents_.at(label));
    return dims;
  }

  // Drops the axes of length 1 whose label is longer elsewhere. The others get their label's
  // extent, which each call checks if it involves a name.
  Labelled without_broadcasts(Labelled term) const {
    for (int axis = rank_of(term.value) - 1; axis >= 0; --axis) {
      if (term.value.dims()[axis] != 1 || extents_.at(term.labels[axis]) == 1) continue;
      term.value = squeeze(term.value, axis);
      term.labels.erase(term.labels.begin() + axis);
    }
    return {broadcast(term.value, extents_of(term.labels)), term.labels};
  }

  // Takes the diagonal wherever two axes have one label.
  static Labelled without_repeats(Labelled term) {
    for (int axis = rank_of(term.value) - 1; axis > 0; --axis) {
      const int first = term.axis_of(term.labels[axis]);
      if (first == axis) continue;
      const Expr diagonal = take_along_axis(term.value, positions_along(term.value, first), axis);
      term.value = squeeze(diagonal, axis);
      term.labels.erase(term.labels.begin() + axis);
    }
    return term;
  }

  // The labels of these two terms that the result or a third term has, each once.
  Labels needed_beside(const Labelled& a, const Labelled& b) const {
    const Labels only_b =
        labels_if(b.labels, [&](int label) { return !has_label(a.labels, label); });
    return labels_if(in_a_row({a.labels, only_b}), [&](int label) {
      return has_label(result_, label) || std::ranges::any_of(terms_, [&](const Labelled& term) {
               return &term != &a && &term != &b && has_label(term.labels, label);
             });
    });
  }

  static Labelled summed_to(const Labelled& term, const Labels& kept) {
    std::vector<int> axes;
    for (const int label : term.labels) {
      if (!has_label(kept, label)) axes.push_back(term.axis_of(label));
    }
    return {sum(term.value, axes), kept};
  }

  // The term's axes in this order, with one of length 1 for each label that it lacks.
  Expr arranged(const Labelled& term, const Labels& order) const {
    std::vector<int> permutation;
    Dims dims;
    for (const int label : order) {
      const bool has = has_label(term.labels, label);
      if (has) permutation.push_back(term.axis_of(label));
      dims.push_back(has ? extents_.at(label) : 1);
    }
    return reshaped(transpose(term.value, permutation), std::move(dims));
  }

  // The term as a stack of matrices. If its axes lie in the transposed order, it is flattened in
  // that order and transposed last, because a matmul does that transpose for nothing.
  Expr as_matrices(const Labelled& term, const Labels& batch, Labels down, Labels across) const {
    const bool transposed =
        !down.empty() && !across.empty() && term.axis_of(across[0]) < term.axis_of(down[0]);
    if (transposed) std::swap(down, across);
    Dims dims{product(extents_of(down)), product(extents_of(across))};
    if (!batch.empty()) dims.insert(dims.begin(), product(extents_of(batch)));
    Expr matrices = reshaped(arranged(term, in_a_row({batch, down, across})), dims);
    if (!transposed) return matrices;
    return batch.empty() ? transpose(matrices) : transpose(matrices, {0, 2, 1});
  }

  Labelled contracted(const Labelled& a, const Labelled& b) const {
    const Labels kept = needed_beside(a, b);
    const Labels summed = labels_if(a.labels, [&](int label) { return !has_label(kept, label); });
    if (summed.empty()) return {arranged(a, kept) * arranged(b, kept), kept};
    const Labels left = labels_if(kept, [&](int label) { return !has_label(b.labels, label); });
    const Labels right = labels_if(kept, [&](int label) { return !has_label(a.labels, label); });
    const Labels batch = labels_if(
        kept, [&](int label) { return !has_label(left, label) && !has_label(right, label); });
    const Labels labels = in_a_row({batch, left, right});
    const Expr matrices =
        matmul(as_matrices(a, batch, left, summed), as_matrices(b, batch, summed, right));
    return {reshaped(matrices, extents_of(labels)), labels};
  }

  // A name has no value yet, so it is taken to be a typical batch size or length.
  double estimated_size(const Labels& labels) const {
    double size = 1;
    for (const Dim extent : extents_of(labels))
      size *= static_cast<double>(factor_of(extent)) * (extent.fixed() ? 1 : 128);
    return size;
  }

  // Chooses greedily: of the pairs that share a label, the one that frees the most memory.
  std::pair<int, int> cheapest_pair() const {
    std::optional<std::tuple<bool, double, int, int>> best;
    for (int i = 0; i < std::ssize(terms_); ++i) {
      for (int j = i + 1; j < std::ssize(terms_); ++j) {
        const Labelled& a = terms_[i];
        const Labelled& b = terms_[j];
        const bool apart =
            std::ranges::none_of(a.labels, [&](int label) { return has_label(b.labels, label); });
        const double growth = estimated_size(needed_beside(a, b)) - estimated_size(a.labels) -
                              estimated_size(b.labels);
        const std::tuple candidate(apart, growth, i, j);
        if (!best || candidate < *best) best = candidate;
      }
    }
    return {std::get<2>(*best), std::get<3>(*best)};
  }

  std::vector<Labelled> terms_;
  Labels result_;
  std::map<int, Dim> extents_;  // By label.
  int most_unnamed_ = 0;
};

}  // namespace
}  // namespace tutti::detail

namespace tutti {

Expr einsum(std::string_view subscripts, const std::vector<Expr>& operands,
            std::source_location where) {
  const detail::LocationScope location("einsum", where);
  return detail::Einsum(subscripts, operands).evaluate();
}

}  // namespace tutti
