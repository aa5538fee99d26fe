#include "repl/language/operands.hpp"

#include <algorithm>

namespace tutti::detail::prompt {
namespace {

// These parameters take a keyword, a shape or a variable's name. The op reads those from the term,
// since evaluating them as values would fail.
bool takes_words(const std::string& parameter) {
  constexpr std::array names{"by",        "carries", "cell",       "dtype",   "length",
                             "mode",      "next",    "outputs",    "repeats", "scope",
                             "sequences", "shape",   "subscripts", "variable"};
  return std::ranges::count(names, parameter) > 0;
}

}  // namespace

Operands::Operands(Evaluator& current, const Term& call, std::string_view parameters)
    : evaluator(current) {
  const std::string usage = cat(call.text, '(', parameters, ')');
  std::vector<std::string> names;
  std::size_t required = 0;
  std::istringstream list{std::string(parameters)};
  for (std::string word; list >> word;) {
    names.push_back(word.substr(0, word.find_first_of("=,")));
    if (word.find('=') == std::string::npos) ++required;
  }
  terms_.resize(names.size());
  for (std::size_t i = 0; i < call.parts.size(); ++i) {
    const Term& part = call[i];
    const bool by_name = part.is(Term::Kind::assign);
    // NumPy says `axis`, and PyTorch `dim`.
    const auto axes = std::ranges::find_if(
        names, [](const std::string& name) { return name == "axes" || name == "axis"; });
    const bool is_axes =
        by_name && axes != names.end() && (part[0].text == "axis" || part[0].text == "dim");
    const std::size_t at = is_axes ? axes - names.begin() : by_name ? choice_of(part[0], names) : i;
    if (at >= names.size()) reject(part.span, "too many arguments for ", usage);
    if (terms_[at] != nullptr) reject(part.span, "'", names[at], "' is given twice in ", usage);
    terms_[at] = by_name ? &part[1] : &part;
  }
  for (std::size_t at = 0; at < names.size(); ++at) {
    if (terms_[at] == nullptr && at < required) fail("'", names[at], "' is missing in ", usage);
    const bool is_value = terms_[at] != nullptr && !takes_words(names[at]);
    values_.push_back(is_value ? evaluator.value(*terms_[at]) : Value());
  }
}

Expr Operands::expr(int at, std::optional<DType> dtype) const {
  return Evaluator::expr(value(at), dtype);
}

Expr Operands::floats(int at) const { return expr(at, DType::f32); }

std::vector<Expr> Operands::exprs(int at) const {
  const auto* list = value(at).as<Value::List>();
  if (list == nullptr) reject(term(at).span, "expected a list, such as [a, b]");
  return map_to_vector(*list, [](const Value& item) { return Evaluator::expr(item); });
}

Operand Operands::operand(int at, int beside) const {
  const auto* number = value(at).as<Number>();
  if (number == nullptr) return expr(at, value(beside).dtype());
  return number->is_integer ? Operand(number->integer) : Operand(number->real);
}

std::int64_t Operands::integer(int at, std::int64_t otherwise) const {
  if (!has(at)) return otherwise;
  return blame(term(at).span, [&] { return evaluator.integer(value(at)); });
}

std::vector<std::int64_t> Operands::integers(int at) const {
  const auto* list = value(at).as<Value::List>();
  if (list == nullptr) return {integer(at)};
  return map_to_vector(*list, [&](const Value& item) { return evaluator.integer(item); });
}

Size2 Operands::size(int at, Size2 otherwise) const {
  if (!has(at)) return otherwise;
  const std::vector<std::int64_t> both = integers(at);
  if (both.empty() || both.size() > 2)
    reject(term(at).span, "expected a number or [height, width]");
  return {both.front(), both.back()};
}

Size3 Operands::size3(int at, Size3 otherwise) const {
  if (!has(at)) return otherwise;
  const std::vector<std::int64_t> all = integers(at);
  if (all.size() != 1 && all.size() != 3)
    reject(term(at).span, "expected a number or [depth, height, width]");
  return all.size() == 1 ? Size3(all[0]) : Size3(all[0], all[1], all[2]);
}

double Operands::real(int at, double otherwise) const {
  if (!has(at)) return otherwise;
  return blame(term(at).span, [&] { return evaluator.number(value(at)).real; });
}

DType Operands::dtype(int at, DType otherwise) const {
  return has(at) ? dtype_named(term(at)) : otherwise;
}

}  // namespace tutti::detail::prompt
