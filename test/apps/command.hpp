// Running the real `tutti` as a subprocess.
#pragma once

#include <map>
#include <optional>
#include <string>
#include <vector>

#include "test/support/checks.hpp"
#include "test/support/scratch.hpp"

namespace tutti::test {

struct Outcome {
  int status;  // -1 if a signal ended it
  std::string out;
  std::string err;
};

// The JSON line.
struct Report {
  std::vector<std::string> keys;
  std::vector<double> losses;
  std::map<std::string, double> numbers;
};

// The bytes (7 i² + salt i) mod 251, which any language can reproduce.
Array pattern(const Shape& shape, std::int64_t salt);

// A folder that starts with data.npz: 40 images of 4 by 4, in 3 classes, and the same again to
// validate on.
class Command {
 public:
  Command();

  // The arguments are read by a shell. With `columns`, stdout is a terminal of that width.
  // `setup` is shell code to run first.
  Outcome run(const std::string& arguments, std::optional<unsigned short> columns = {},
              const std::string& setup = "") const;
  // Runs `tutti train --json` on data.npz, in batches of 11. It must succeed.
  Report train(const std::string& arguments) const;

  Scratch folder;
  const Array x = pattern({40, 1, 4, 4}, 3);
  Array y = zeros<std::int64_t>({40});
};

}  // namespace tutti::test
