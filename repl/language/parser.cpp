#include "repl/language/parser.hpp"

#include <algorithm>
#include <array>
#include <utility>

namespace tutti::detail::prompt {
namespace {

// Returns how tightly a binary operator binds, or 0 for any other token. `**` is parsed apart.
int precedence_of(const Token& token) {
  if (token.kind != Token::Kind::symbol) return 0;
  if (token.is("*") || token.is("/")) return 3;
  if (token.is("+") || token.is("-")) return 2;
  constexpr std::array comparisons{"<", ">", "<=", ">=", "==", "!="};
  return std::ranges::count(comparisons, token.text) > 0 ? 1 : 0;
}

[[noreturn]] void reject_nesting(Span where) {
  reject(where, "this is nested more than ", most_nesting, " deep; give names to its parts");
}

Term leaf(Term::Kind kind, const Token& token) {
  return {kind, token.span, token.span, token.text, token.number};
}

void adopt(Term& parent, Term part) {
  parent.height = std::max(parent.height, part.height + 1);
  if (parent.height > most_nesting) reject_nesting(parent.head);
  parent.span = {std::min(parent.span.begin, part.span.begin),
                 std::max(parent.span.end, part.span.end)};
  parent.parts.push_back(std::move(part));
}

class Parser {
 public:
  explicit Parser(std::string_view line) : line_(line), next_(token_at(line, 0)) {}

  Line run(const Vocabulary& vocabulary) {
    Line line;
    const Form form = form_of_line(vocabulary);
    if (form == Form::path_and_items) {
      line.command = next_;
      next_ = path_at(line_, next_.span.end);
      line.path = take();
      accept(",");
    } else if (form == Form::items) {
      line.command = take();
    }
    if (next_.kind == Token::Kind::end) return line;
    do {
      line.items.push_back(item());
    } while (accept(","));
    if (next_.kind != Token::Kind::end) unexpected("an operator, a comma or the end of the line");
    return line;
  }

 private:
  using Kind = Term::Kind;

  // Counts the parser's own recursion, which brackets can deepen without making a deeper Term.
  class Deeper {
   public:
    explicit Deeper(Parser& parser) : depth_(parser.depth_) {
      if (++depth_ > most_nesting) reject_nesting(parser.next_.span);
    }
    Deeper(const Deeper&) = delete;
    ~Deeper() { --depth_; }

   private:
    int& depth_;
  };

  Form form_of_line(const Vocabulary& vocabulary) const {
    if (next_.kind != Token::Kind::name || line_[next_.span.begin] == '`') return Form::no_command;
    const std::string_view rest = line_.substr(next_.span.end);
    const std::size_t following = rest.find_first_not_of(" \t");
    if (following != std::string_view::npos && rest[following] == '=') return Form::no_command;
    return vocabulary(next_.text, rest.find_first_of("([@") == 0);
  }

  Token after_next() const { return token_at(line_, next_.span.end); }
  Token take() { return std::exchange(next_, after_next()); }
  bool next_is_word(std::string_view word) const {
    return next_.kind == Token::Kind::name && next_.text == word;
  }

  bool accept(std::string_view symbol) {
    if (!next_.is(symbol)) return false;
    take();
    return true;
  }

  [[noreturn]] void unexpected(const std::string& wanted) const {
    reject(next_.span, "expected ", wanted,
           next_.kind == Token::Kind::end ? " here" : ", not this");
  }

  Term word(Token::Kind kind, const char* wanted) {
    if (next_.kind != kind) unexpected(wanted);
    return leaf(kind == Token::Kind::name ? Kind::name : Kind::number, take());
  }

  // Takes the next token, an operator, and makes it a term whose first part is `left`.
  Term extend(Kind kind, Term left) {
    Term term = leaf(kind, take());
    adopt(term, std::move(left));
    return term;
  }

  Term item() {
    const Deeper deeper(*this);
    if (next_is_word("local") && after_next().kind == Token::Kind::name) {
      Term local = leaf(Kind::local, take());
      adopt(local, item());
      return local;
    }
    Term term = value();
    if (next_.is(":")) {
      term = extend(Kind::typed, std::move(term));
      adopt(term, value());
    }
    if (next_.is("=") || next_.is(":=")) {
      term = extend(next_.is("=") ? Kind::assign : Kind::update, std::move(term));
      adopt(term, term.is(Kind::assign) ? item() : value());
    }
    if (next_is_word("by")) {
      term = extend(Kind::by, std::move(term));
      adopt(term, word(Token::Kind::name, "a word, such as sum"));
    }
    return term;
  }

  Term value(int weakest = 1) {
    Term term = signed_power();
    for (int strength = 0; (strength = precedence_of(next_)) >= weakest;) {
      term = extend(Kind::call, std::move(term));
      if (next_.is("=") || (term.text == "/" && next_.is("/")))
        reject(next_.span, next_.is("/")
                               ? "write floor_divide(a, b)"
                               : cat("write a = a ", term.text, " b, after `set` for a variable"));
      adopt(term, value(strength + 1));
      if (strength == 1 && precedence_of(next_) == 1)
        reject(next_.span, "comparisons do not chain; use logical_and");
    }
    return term;
  }

  Term signed_power() {
    const Deeper deeper(*this);
    Term term;
    if (next_.is("-")) {
      term = leaf(Kind::call, take());
    } else if (term = selected(); next_.is("**")) {
      term = extend(Kind::call, std::move(term));
    } else {
      return term;
    }
    adopt(term, signed_power());
    return term;
  }

  Term selected() {
    Term term = atom();
    while (next_.is("[") || next_.is("@")) {
      term = extend(next_.is("[") ? Kind::index : Kind::rank, std::move(term));
      term.is(Kind::index)
          ? arguments(term, "]")
          : adopt(term, word(Token::Kind::number, "a rank, as in w@0 (a product is matmul(a, b))"));
    }
    return term;
  }

  Term atom() {
    if (next_.kind == Token::Kind::number) return leaf(Kind::number, take());
    if (accept("(")) {
      Term term = value();
      if (!next_.is(",")) {
        if (!accept(")")) unexpected("')'");
        return term;
      }
      term = extend(Kind::list, std::move(term));  // Python's tuple.
      arguments(term, ")");
      return term;
    }
    Term term = next_.is("[") ? leaf(Kind::list, take()) : word(Token::Kind::name, "a value");
    if (term.is(Kind::list)) {
      arguments(term, "]");
    } else if (accept("(")) {
      term.kind = Kind::call;
      arguments(term, ")");
    }
    return term;
  }

  void arguments(Term& parent, const char* close) {
    while (!next_.is(close)) {
      adopt(parent, argument());
      if (!accept(",") && !next_.is(close)) unexpected(cat("',' or '", close, "'"));
    }
    parent.span.end = take().span.end;
  }

  Term argument() {
    if (next_.kind != Token::Kind::name || !after_next().is("=")) return value_or_range();
    Term term = extend(Kind::assign, leaf(Kind::name, take()));
    adopt(term, value_or_range());
    return term;
  }

  Term value_or_range() {
    Term term = next_.is(":") ? bound() : value();
    if (!next_.is(":")) return term;
    term = extend(Kind::range, std::move(term));
    adopt(term, bound());
    adopt(term, accept(":") ? bound() : omitted());
    return term;
  }

  Term omitted() const { return {Kind::omitted, {next_.span.begin, next_.span.begin}}; }
  Term bound() {
    return next_.is(":") || next_.is(",") || next_.is("]") || next_.is(")") ? omitted() : value();
  }

  std::string_view line_;
  Token next_;
  int depth_ = 0;
};

}  // namespace

Line parse(std::string_view line, const Vocabulary& vocabulary) {
  if (const std::size_t at = line.find('\0'); at != std::string_view::npos)
    reject({at, at + 1}, "a line may not hold a zero byte");
  return Parser(line).run(vocabulary);
}

}  // namespace tutti::detail::prompt
