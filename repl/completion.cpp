#include "repl/completion.hpp"

#include <algorithm>

#include "repl/commands/commands.hpp"
#include "repl/language/ops.hpp"

namespace tutti::detail::prompt {
namespace {

Completions starting_with(std::string_view start, std::vector<std::string> words) {
  std::erase_if(words, [&](const std::string& word) { return !word.starts_with(start); });
  std::ranges::sort(words);
  words.erase(std::unique(words.begin(), words.end()), words.end());
  return {start.size(), std::move(words)};
}

// `typed` may be in quotes that are still open.
Completions complete_path(std::string_view typed) {
  const bool is_quoted = typed.starts_with('"') || typed.starts_with('\'');
  const std::size_t name_at = std::max<std::size_t>(typed.rfind('/') + 1, is_quoted ? 1 : 0);
  const std::string folder =
      path_at(cat(typed.substr(0, name_at), '.', typed.substr(0, is_quoted ? 1 : 0)), 0).text;
  std::vector<std::string> names;
  std::error_code ignored;
  for (const auto& entry : std::filesystem::directory_iterator(folder, ignored)) {
    const std::string name = entry.path().filename();
    if (name.starts_with('.') && !typed.substr(name_at).starts_with('.')) continue;
    names.push_back(cat(is_quoted ? name : typed_path(name),
                        entry.is_directory(ignored) ? "/" : typed.substr(0, is_quoted ? 1 : 0)));
  }
  return starting_with(typed.substr(name_at), std::move(names));
}

// Whether the text, which follows a command and its blanks, is no more than the start of a path.
bool is_within_path(std::string_view text) {
  if (text.starts_with('"') || text.starts_with('\''))
    return text.find(text[0], 1) == std::string_view::npos;
  return text.empty() || path_at(text, 0).span.end == text.size();
}

}  // namespace

Completions completions_for(const Session& session, std::string_view before_cursor) {
  const Token first = token_at(before_cursor, 0);
  const std::string_view rest = before_cursor.substr(first.span.end);
  const std::string_view path = rest.substr(std::min(rest.find_first_not_of(' '), rest.size()));
  if (form_of(first.text) == Form::path_and_items && path.size() < rest.size() &&
      is_within_path(path))
    return complete_path(path);
  const auto start =
      std::find_if_not(before_cursor.rbegin(), before_cursor.rend(), is_name_character);
  const std::string_view word(start.base(), before_cursor.end());
  std::vector<std::string> words;
  if (rest.empty() || first.text == "help") {
    for (const std::string& name : command_names()) words.push_back(name + ' ');
  }
  if (first.text != "help")
    std::ranges::transform(session.names(), std::back_inserter(words), typed_form);
  Completions found = starting_with(word, std::move(words));
  if (!found.words.empty()) return found;
  // Ops are many, so they are offered only where nothing else fits.
  words = op_names();
  for (std::string& name : words) name += first.text == "help" ? "" : "(";
  return starting_with(word, std::move(words));
}

}  // namespace tutti::detail::prompt
