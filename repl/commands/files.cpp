// The commands `load` and `save`, which move values between the prompt and NumPy's files.
#include "core/paths.hpp"
#include "core/text.hpp"
#include "io/formats.hpp"
#include "repl/commands/commands.hpp"
#include "repl/commands/placement.hpp"
#include "tutti/io.hpp"

namespace tutti::detail::prompt {
namespace {

bool is_archive(const Token& path) {
  if (!has_extension(path.text, ".npy") && !has_extension(path.text, ".npz"))
    reject(path.span, "the file's name must end in .npy or .npz");
  return has_extension(path.text, ".npz");
}

std::map<std::string, Array> read_arrays(const Line& line) {
  const std::filesystem::path path = line.path.text;
  if (is_archive(line.path)) {
    if (!line.items.empty()) reject(line.items[0].span, "an archive's arrays keep their own names");
    const auto skip = [](const std::string& name) {
      std::cout << "left out " << typed_form(name) << ", which does not hold numbers\n";
      return true;
    };
    return read_npz(path, [](const std::string& /*name*/) { return true; }, skip);
  }
  return {{line.items.empty() ? path.stem().string() : name_in(line.items[0]), load_npy(path)}};
}

// Refuses a file that the program uses. The reservation itself refuses one that a training run,
// this one or another, is going to write.
FileReservation reserve(const Session& session, const Token& path) {
  std::vector<std::filesystem::path> in_use = session.options.inputs;
  in_use.insert(in_use.end(), {session.options.script, "/dev/stdin", "/dev/stdout", "/dev/stderr"});
  in_use.emplace_back(session.lock().runtime().tracer().trace_path());
  for (const std::filesystem::path& file : in_use) {
    if (!file.empty() && is_same_file(path.text, file))
      reject(path.span, "this would overwrite ", file.string(),
             ", which the program uses; name another file");
  }
  return FileReservation(path.text);
}

}  // namespace

void load_file(Session& session, const Line& line) {
  const std::map<std::string, Array> arrays = read_arrays(line);
  std::map<std::string, Shared> known;
  for (const auto& [name, variable] : session.variables()) known.emplace(name, variable);
  std::vector<Shared> variables;
  std::vector<Array> values;
  for (const auto& [name, array] : arrays) {
    if (known.contains(name)) {
      variables.push_back(known.at(name));
      values.push_back(array);
    } else {
      session.require_new(name, line.path.span);
    }
  }
  set_whole(session, variables, values);
  for (const auto& [name, array] : arrays) {
    const bool is_variable = known.contains(name);
    if (!is_variable) session.prompt_state->values.insert_or_assign(name, Value{array});
    std::cout << cat(is_variable ? "set " : "", typed_form(name), ": ", array.dtype(),
                     array.shape(), '\n');
  }
}

void save_file(Session& session, const Line& line) {
  const FileReservation reservation = reserve(session, line.path);
  Evaluator evaluator(session);
  if (!is_archive(line.path)) {
    if (line.items.size() != 1) reject(line.path.span, "an .npy file holds one value");
    return save_npy(line.path.text, evaluator.array(line.items[0]));
  }
  std::map<std::string, Array> arrays;
  if (line.items.empty()) {
    for (const auto& [name, variable] : session.variables())
      arrays[name] = session.team.get(variable);
  }
  for (const Term& item : line.items) {
    const bool named = item.is(Term::Kind::assign);
    if (!named && !item.is(Term::Kind::name)) reject(item.span, "give this a name: NAME = VALUE");
    const std::string& name = name_in(named ? item[0] : item);
    if (!arrays.emplace(name, evaluator.array(named ? item[1] : item)).second)
      reject(item.span, "'", name, "' is given twice");
  }
  save_npz(line.path.text, arrays);
}

}  // namespace tutti::detail::prompt
