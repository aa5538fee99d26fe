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

Completions complete_path(std::string_view path) {
  const std::size_t name_at = path.rfind('/') + 1;
  const std::string_view folder = name_at == 0 ? "." : path.substr(0, name_at);
  std::vector<std::string> names;
  std::error_code ignored;
  for (const auto& entry : std::filesystem::directory_iterator(folder, ignored))
    names.push_back(entry.path().filename().string() + (entry.is_directory(ignored) ? "/" : ""));
  return starting_with(path.substr(name_at), std::move(names));
}

}  // namespace

Completions completions_for(const Session& session, std::string_view before_cursor) {
  const Token first = token_at(before_cursor, 0);
  const std::string_view rest = before_cursor.substr(first.span.end);
  if (const std::size_t gap = rest.find_last_of(' '); form_of(first.text) == Form::path_and_items &&
                                                      gap != std::string_view::npos &&
                                                      rest.find_first_not_of(' ') > gap) {
    return complete_path(rest.substr(gap + 1));
  }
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
