#include "test/fuzz/prompt.hpp"

#include "repl/language/parser.hpp"

namespace tutti::test {
namespace {

namespace prompt = detail::prompt;

void check_span(prompt::Span span, std::string_view line) {
  detail::ensure(span.begin <= span.end && span.end <= line.size());
}

void check_term(const prompt::Term& term, std::string_view line, int depth) {
  detail::ensure(depth <= prompt::most_nesting);
  check_span(term.span, line);
  check_span(term.head, line);
  for (const prompt::Term& part : term.parts) check_term(part, line, depth + 1);
}

prompt::Form form_of(const std::string& word, bool applied) {
  if (word == "save") return prompt::Form::path_and_items;
  return word == "def" && !applied ? prompt::Form::items : prompt::Form::no_command;
}

}  // namespace

bool feed_parser(std::string_view line) {
  try {
    for (const prompt::Term& item : prompt::parse(line, form_of).items) check_term(item, line, 1);
    return true;
  } catch (const prompt::Mistake& mistake) {
    check_span(mistake.span, line);
    detail::ensure(prompt::underline(line, mistake.span).find('^') != std::string::npos);
    return false;
  }
}

}  // namespace tutti::test
