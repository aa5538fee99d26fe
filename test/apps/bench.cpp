// `tutti bench`. How fast anything is has no place here, only that the figures fit together.
#include <nlohmann/json.hpp>

#include "test/apps/command.hpp"
#include "tutti/io.hpp"

namespace tutti::test {
namespace {

using Json = nlohmann::json;

Json bench(const Command& command, const std::string& flags) {
  const Outcome outcome = command.run(
      "bench --json --seconds 0 --rounds 1 --dataset data.npz --batch-size 16 " + flags);
  REQUIRE_MESSAGE(outcome.status == 0, outcome.err);
  return Json::parse(outcome.out);
}

Doubles column(const Json& section, const char* key) {
  Doubles values;
  for (const Json& row : section.at("rows")) values.push_back(row.at(key).get<double>());
  return values;
}

}  // namespace

TEST_CASE("bench times the machine, calls and collectives") {
  const Json all = bench(Command(), "--only machine,calls,collectives --workers 3 --largest 1");
  CHECK(all.at("workers").get<int>() == 3);
  CHECK(!all.contains("training"));
  CHECK(column(all["collectives"], "kib") == Doubles{4, 64, 1024});
  for (const char* section : {"machine", "calls", "collectives"}) {
    for (const Json& row : all.at(section).at("rows")) {
      for (const Json& cell : row) CHECK((cell.is_string() || cell.get<double>() > 0));
    }
  }
  const Doubles calls = column(all["calls"], "microseconds");
  CHECK(near(column(all["calls"], "of_futex"), {calls[0] / calls[2], calls[1] / calls[2], 1}));
}

TEST_CASE("bench counts a model's arithmetic, and compares it with the peak") {
  const Json all = bench(
      Command(), "--only machine,training,scaling --workers 1 --models custom_mlp:1,8,0,0,logreg");
  // The first layer has no gradient for its input.
  const Doubles flops{2 * (2 * 16 * 8 + 3 * 8 * 3), 2 * (2 * 16 * 3)};
  const Doubles speeds = column(all["training"], "samples_per_s");
  const double peak = column(all["machine"], "peak_gflops")[0] * 1e9;
  for (const int i : {0, 1}) {
    CHECK(near({column(all["training"], "mflop_per_sample").at(i) * 1e6}, {flops[i]}));
    CHECK(
        near({column(all["training"], "percent_of_peak")[i] / 100 * peak / speeds[i]}, {flops[i]}));
  }
  CHECK(column(all["scaling"], "workers") == Doubles{1, 4, 1, 4});
  const Doubles scaled = column(all["scaling"], "samples_per_s");
  CHECK(near(column(all["scaling"], "speedup"),
             {1, scaled[1] / scaled[0], 1, scaled[3] / scaled[2]}));
}

TEST_CASE("bench compares many workers with two, and two with one") {
  const Json all = bench(Command(), "--only cores,rows,master --device cpu --models logreg");
  CHECK(column(all["cores"], "workers") == Doubles{2, 32});
  const Doubles speeds = column(all["cores"], "samples_per_s");
  CHECK(near(column(all["cores"], "speed_ratio"), {1, speeds[1] / speeds[0]}));
  for (const double balance : column(all["cores"], "balance_percent"))
    CHECK((balance > 0 && balance <= 100));
  CHECK(near(column(all["rows"], "speedup"),
             {column(all["rows"], "two_workers")[0] / column(all["rows"], "one_worker")[0]}));
  CHECK(column(all["master"], "workers") == Doubles{2, 16, 64});
}

TEST_CASE("bench shows that stages and experts share out the variables") {
  const Command command;
  save_npz(command.folder / "data.npz", {{"x", pattern({40, 1, 8, 8}, 3)}, {"y", command.y}});
  const Json all = bench(command, "--only pipeline,placement --workers 1");
  CHECK(column(all["pipeline"], "stages") == Doubles{1, 1, 2});
  const Doubles held = column(all["placement"], "mib");
  const auto layer = [](double in, double out) { return (in + 1) * out * 4 / (1 << 20); };
  CHECK(near({held.at(0), held.at(3)},
             {layer(64, 1024) + 6 * layer(1024, 1024) + layer(1024, 3), layer(1024, 1024)}));
  // Of 8 experts, a worker sheds 4, then 2, then 1.
  const double expert = held.at(6) - held.at(7);
  CHECK(expert > 0);
  CHECK(near({held[4] - held[5], held[5] - held[6]}, {4 * expert, 2 * expert}));
}

TEST_CASE("bench prints tables, lists its cases, and says what is wrong") {
  const Command command;
  const auto printed = [&](const std::string& flags, int status) {
    const Outcome outcome = command.run("bench --seconds 0 --workers 1 " + flags);
    CHECK(outcome.status == status);
    return doctest::String((status == 0 ? outcome.out : outcome.err).c_str());
  };
  CHECK(printed("--only calls", 0) == doctest::Contains("\n  futex round trip  "));
  CHECK(printed("--list --models resnet50", 0) == doctest::Contains("--model resnet50 "));
  CHECK(printed("--only calls,cals", 2) == doctest::Contains("'cals' is not one of machine"));
  CHECK(printed("--models mlp,", 2) == doctest::Contains("unknown model ''"));
  CHECK(printed("--only scaling --models mlp --dataset data.npz", 1) ==
        doctest::Contains("--batch-size 128 exceeds the 40"));
}

}  // namespace tutti::test
