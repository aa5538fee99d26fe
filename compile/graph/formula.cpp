#include "compile/graph/formula.hpp"

#include <algorithm>
#include <deque>
#include <map>
#include <numeric>

#include "core/message.hpp"
#include "core/process.hpp"

namespace tutti::detail {
namespace {

constexpr int most_terms = 1000;

// From a product of symbols, none of which is a sum, to its coefficient, which is not zero.
using Polynomial = std::map<std::vector<Symbol>, std::int64_t>;

// Guarded by tables_mutex(). A formula never changes or moves.
struct FormulaTable {
  std::deque<Formula> formulas;
  std::map<std::tuple<Polynomial, std::int64_t, std::vector<Symbol>>, Symbol> symbols;
};

FormulaTable& formula_table() {
  static auto* const table = new FormulaTable;
  return *table;
}

void limit_terms(std::size_t count) {
  if (count > most_terms) fail("an extent may have at most ", most_terms, " terms");
}

void add_term(Polynomial& sum, Dim term) {
  const auto entry = sum.try_emplace(factors_in(term)).first;
  if (__builtin_add_overflow(entry->second, factor_of(term), &entry->second))
    fail("an extent is too large: it overflows");
  if (entry->second == 0) sum.erase(entry);
  limit_terms(sum.size());
}

Dims terms_of(const Polynomial& sum) {
  Dims terms;
  for (const auto& [symbols, coefficient] : sum) terms.push_back(make_dim(coefficient, symbols));
  return terms;
}

// Multiplies out the sums among the factors of `dim`, and adds the terms to `sum`.
Polynomial expanded(Dim dim, Polynomial sum = {}) {
  Dims terms{factor_of(dim)};
  for (const Symbol symbol : factors_in(dim)) {
    const bool is_sum = is_derived(symbol) && formula_of(symbol).is_sum();
    Polynomial next;
    for (const Dim part : is_sum ? formula_of(symbol).terms : Dims{dim_of(symbol)}) {
      for (const Dim term : terms) add_term(next, term * part);
    }
    terms = terms_of(next);
  }
  for (const Dim term : terms) add_term(sum, term);
  return sum;
}

bool is_safe(Dim dim) {
  return factor_of(dim) >= 0 && std::ranges::all_of(factors_in(dim), [](Symbol symbol) {
           return !is_derived(symbol) || formula_of(symbol).is_safe;
         });
}

// The derived symbol for this formula, which is in its normal form.
Dim intern(const Polynomial& sum, Dim divisor) {
  Formula formula{terms_of(sum), divisor};
  formula.is_safe = divisor.fixed() && std::ranges::all_of(formula.terms, is_safe);
  Dims parts = formula.terms;
  if (!formula.is_sum()) parts.push_back(divisor);
  for (const Dim part : parts) {
    if (ragged_symbol_in(part)) {
      fail("the number of rows at a place of an all_to_all can only be multiplied; send them back ",
           "first");
    }
    std::ranges::copy(symbols_in(part), std::back_inserter(formula.symbols));
    ++formula.size;
    for (const Symbol symbol : factors_in(part))
      formula.size += is_derived(symbol) ? formula_of(symbol).size : 0;
  }
  limit_terms(formula.size);
  std::ranges::sort(formula.symbols);
  formula.symbols.erase(std::ranges::unique(formula.symbols).begin(), formula.symbols.end());

  const std::scoped_lock lock(tables_mutex());
  auto& [formulas, symbols] = formula_table();
  const auto number = static_cast<std::uint32_t>(Symbol::first_derived) + 2 * formulas.size() +
                      std::ranges::count(formula.symbols, Symbol::rows);
  const auto [entry, is_new] = symbols.try_emplace({sum, factor_of(divisor), factors_in(divisor)},
                                                   static_cast<Symbol>(number));
  if (is_new) formulas.push_back(std::move(formula));
  return dim_of(entry->second);
}

// The polynomial as a Dim: what its terms have in common, times the sum of the rest.
Dim collapsed(const Polynomial& sum) {
  const Dims terms = terms_of(sum);
  if (terms.size() <= 1) return terms.empty() ? 0 : terms[0];
  Dim common = std::accumulate(terms.begin(), terms.end(), terms[0], gcd);
  if (std::ranges::all_of(terms, [](Dim term) { return factor_of(term) < 0; })) common = -common;
  Polynomial rest;
  for (const Dim term : terms) add_term(rest, *divide(term, common));
  return common * intern(rest, 1);
}

// The sum over a positive number, rounded down.
Dim floor_quotient(const Polynomial& sum, std::int64_t divisor) {
  // (d q + r) / d = q + r / d, for any whole q. That leaves coefficients in [0, d).
  Polynomial whole;
  Polynomial rest;
  std::int64_t common = divisor;
  for (const auto& [symbols, coefficient] : sum) {
    const std::int64_t remainder =
        coefficient % divisor + (coefficient % divisor < 0 ? divisor : 0);
    const std::int64_t quotient = coefficient / divisor - (coefficient % divisor < 0 ? 1 : 0);
    add_term(whole, make_dim(quotient, symbols));
    add_term(rest, make_dim(remainder, symbols));
    if (!symbols.empty()) common = std::gcd(common, remainder);
  }
  if (common == divisor) return collapsed(whole);  // The rest is a number below the divisor.
  // (g a + c) / (g d) = (a + c / g) / d, for a number c.
  Polynomial reduced;
  for (const auto& [symbols, coefficient] : rest)
    add_term(reduced, make_dim(coefficient / common, symbols));
  const Dim by = divisor / common;
  // (a / e + b) / d = (a + e b) / (e d).
  for (const auto& [symbols, coefficient] : reduced) {
    if (coefficient != 1 || symbols.size() != 1 || !is_derived(symbols[0])) continue;
    const Formula& inner = formula_of(symbols[0]);
    if (!inner.divisor.fixed()) continue;
    Polynomial merged = expanded((collapsed(reduced) - dim_of(symbols[0])) * inner.divisor);
    for (const Dim term : inner.terms) add_term(merged, term);
    return collapsed(expanded(floor_quotient(merged, factor_of(inner.divisor * by)), whole));
  }
  return collapsed(expanded(intern(reduced, by), whole));
}

}  // namespace

const Formula& formula_of(Symbol derived) {
  const std::scoped_lock lock(tables_mutex());
  const std::size_t index =
      (static_cast<std::uint32_t>(derived) - static_cast<std::uint32_t>(Symbol::first_derived)) / 2;
  ensure(index < formula_table().formulas.size());
  return formula_table().formulas[index];
}

std::string formula_text(Symbol derived) {
  const Formula& formula = formula_of(derived);
  Dims terms = formula.terms;
  std::ranges::stable_sort(
      terms, {}, [](Dim term) { return std::pair(factor_of(term) < 0, term.fixed().has_value()); });
  std::string text = cat(terms[0]);
  for (const Dim term : std::span(terms).subspan(1))
    text += factor_of(term) < 0 ? cat(" - ", -term) : cat(" + ", term);
  if (formula.is_sum()) return text;
  const auto enclosed = [](const std::string& part) {
    return part.find(' ') == std::string::npos ? part : '(' + part + ')';
  };
  return enclosed(text) + " / " + enclosed(cat(formula.divisor));
}

Dim substitute(Dim dim, Symbol symbol, Dim replacement) {
  Dim result = factor_of(dim);
  for (const Symbol factor : factors_in(dim)) {
    if (!is_derived(factor) || !std::ranges::binary_search(formula_of(factor).symbols, symbol)) {
      result = result * (factor == symbol ? replacement : dim_of(factor));
      continue;
    }
    const Formula& formula = formula_of(factor);
    Polynomial sum;
    for (const Dim term : formula.terms)
      sum = expanded(substitute(term, symbol, replacement), std::move(sum));
    result = result * (collapsed(sum) / substitute(formula.divisor, symbol, replacement));
  }
  return result;
}

std::optional<LinearForm> as_linear(Dim dim, Symbol symbol) {
  if (dim == dim_of(symbol)) return LinearForm{1, 0};
  LinearForm form{0, 0};
  for (const Dim term : terms_of(expanded(dim))) {
    const auto slope = divide(term, dim_of(symbol));
    if (std::ranges::count(symbols_in(slope.value_or(term)), symbol) > 0) return std::nullopt;
    Dim& part = slope ? form.slope : form.offset;
    part = part + slope.value_or(term);
  }
  return form;
}

std::optional<bool> is_equal(Dim a, Dim b) {
  if (a == b) return true;
  if (factors_in(a) == factors_in(b)) return false;
  const Polynomial difference = expanded(a, expanded(-b));
  if (difference.empty()) return true;
  if (difference.rbegin()->first.empty()) return false;  // It is a number.
  // The batch's rows are never taken to be some other extent.
  if (ragged_symbol_in(a) != ragged_symbol_in(b)) return false;
  if (rows_in(a) != rows_in(b) && !has_rows_in_formula(a) && !has_rows_in_formula(b)) return false;
  return std::nullopt;
}

std::optional<bool> is_at_least(Dim a, Dim b) {
  if (a.fixed() && b.fixed()) return factor_of(a) >= factor_of(b);
  const Dims difference = terms_of(expanded(a, expanded(-b)));
  if (std::ranges::all_of(difference, is_safe)) return true;
  if (difference.back().fixed()) return false;
  if (factors_in(a) == factors_in(b) && is_safe(a)) return false;
  return std::nullopt;
}

}  // namespace tutti::detail

namespace tutti {

using namespace detail;

Dim operator+(Dim a, Dim b) {
  if (a == 0 || b == 0) return a == 0 ? b : a;
  // Common factors stay as they are, so that a sum among them is not multiplied out.
  const Dim common = gcd(a, b);
  return common * collapsed(expanded(*divide(a, common), expanded(*divide(b, common))));
}

Dim operator-(Dim a) { return a * -1; }

Dim operator-(Dim a, Dim b) { return a + -b; }

Dim operator/(Dim a, Dim b) {
  if (factor_of(b) <= 0) fail("cannot divide the extent ", a, " by ", b, ", which is not positive");
  if (const auto exact = divide(a, b)) return *exact;
  const Dim common = gcd(a, b);
  const Polynomial sum = expanded(*divide(a, common));
  const Dim divisor = *divide(b, common);
  return divisor.fixed() ? floor_quotient(sum, *divisor.fixed()) : intern(sum, divisor);
}

}  // namespace tutti
