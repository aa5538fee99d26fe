// The prompt's grammar. Each command checks for itself which items it can take.
//
//   line      [COMMAND [PATH]] [item {, item}]
//   item      [local] value [: value] [= item | := value] [by NAME]
//   value     Python's arithmetic and comparisons, over atom {[argument, ...] | @RANK}
//   atom      NUMBER | NAME | NAME(argument, ...) | [argument, ...] | (value)
//   argument  [NAME =] (value | [value] : [value] [: [value]])
#pragma once

#include <functional>
#include <string>
#include <vector>

#include "repl/language/tokens.hpp"

namespace tutti::detail::prompt {

// Whatever walks a Term may recurse.
inline constexpr int most_nesting = 200;

struct Term {
  enum class Kind {
    omitted,  // A bound of a range.
    number,
    name,
    list,    // [parts...]
    call,    // text(parts...). An operator is a call whose text is its symbol.
    index,   // parts[0][parts[1], ...]
    rank,    // parts[0]@parts[1]
    range,   // parts[0]:parts[1]:parts[2]
    assign,  // parts[0] = parts[1]
    update,  // parts[0] := parts[1]
    typed,   // parts[0]: parts[1]
    by,      // parts[0] by parts[1]
    local,   // local parts[0]
  };

  bool is(Kind wanted) const { return kind == wanted; }
  const Term& operator[](std::size_t index) const { return parts[index]; }

  Kind kind = Kind::omitted;
  Span span{};
  Span head{};  // Of `text`.
  std::string text{};
  Number number{};
  std::vector<Term> parts{};
  int height = 1;
};

struct Line {
  Token command;  // Empty if the line starts with an item.
  Token path;
  std::vector<Term> items;
};

enum class Form { no_command, items, path_and_items };
// What a line's first word starts. `applied` says that a bracket or an @ touches it.
using Vocabulary = std::function<Form(const std::string& word, bool applied)>;

// Throws only Mistake.
Line parse(std::string_view line, const Vocabulary& vocabulary);

}  // namespace tutti::detail::prompt
