// Parses a line of the prompt into a command and a tree of terms, by recursive descent. All
// commands share this grammar, and each checks for itself which items it can take.
//
//   line      [COMMAND [PATH]] [item {, item}]
//   item      [local] value [: value] [= item | := value] [by NAME]
//   value     Python's arithmetic and comparisons, over atom {[argument, ...] | @RANK}
//   atom      NUMBER | NAME | NAME(argument, ...) | [argument, ...] | (value) | (value, ...)
//   argument  [NAME =] (value | [value] : [value] [: [value]])
#pragma once

#include <functional>
#include <string>
#include <vector>

#include "repl/language/tokens.hpp"

namespace tutti::detail::prompt {

// No Term is deeper than this, so code that walks one may recurse without overflowing the stack.
inline constexpr int most_nesting = 200;

// A node of the syntax tree.
struct Term {
  enum class Kind {
    omitted,  // A bound that a range leaves open.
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
  Span span{};  // Where the whole term lies in the line.
  Span head{};  // Where its `text` lies.
  std::string text{};
  Number number{};
  std::vector<Term> parts{};
  int height = 1;  // The number of levels in this subtree.
};

struct Line {
  Token command;  // Empty if the line starts with an item.
  Token path;
  std::vector<Term> items;
};

enum class Form { no_command, items, path_and_items };
// Tells the parser whether a line's first word is a command, and what follows it. `applied` is true
// if a bracket or an @ comes directly after the word, as in `gather(w)`.
using Vocabulary = std::function<Form(const std::string& word, bool applied)>;

// Parses one line. The only error that it throws is a Mistake.
Line parse(std::string_view line, const Vocabulary& vocabulary);

}  // namespace tutti::detail::prompt
