// The timeline, read back by a JSON parser, and the profile.
#include <nlohmann/json.hpp>
#include <set>
#include <thread>

#include "test/repl/terminal.hpp"
#include "test/support/teams.hpp"

namespace tutti::test {
namespace {

using Json = nlohmann::json;

const Kernel late_on_rank_1 = kernel("a \"late\" \\ one\n\xff", [](KernelCall& call) {
  if (call.rank() == 1) std::this_thread::sleep_for(std::chrono::milliseconds(100));
});

Team traced_team(const std::filesystem::path& path, int workers) {
  setenv("TUTTI_TRACE", path.c_str(), 1);
  const auto unset = [](const char* name) { unsetenv(name); };
  const std::unique_ptr<const char, decltype(unset)> guard("TUTTI_TRACE", unset);
  return team_of(workers);
}

std::vector<Json> spans_in(const std::filesystem::path& path, int team, int rank) {
  std::vector<Json> spans;
  const Json trace = Json::parse(contents_of(path));
  for (const Json& event : trace.at("traceEvents")) {
    if (event.at("ph") == "X" && event.at("pid") == team && event.at("tid") == rank + 1)
      spans.push_back(event);
  }
  return spans;
}

double end_of(const Json& span) {
  return span.at("ts").get<double>() + span.at("dur").get<double>();
}

}  // namespace

TEST_CASE("the timeline names each collective, though no command may run") {
  const Scratch folder;
  Team team = traced_team(folder / "t.json", 2);
  const Shared w = shared("w", ones<float>({2}), {Dim("n")});
  team.scatter(w, ones<float>({4}));
  team.gather(w);
  team.all_to_all(w);
  team.all_gather(w);
  team.broadcast(w);
  team.reduce(w);
  team.all_reduce(w);
  std::set<std::string> names;
  for (const Json& span : spans_in(folder / "t.json", 1, 0))
    names.insert(span.at("name").get<std::string>());
  for (const char* name :
       {"scatter", "gather", "all_to_all", "all_gather", "broadcast", "reduce", "all_reduce"})
    CHECK_MESSAGE(names.contains(name), name);
}

TEST_CASE("ForkOptions::trace takes the place of TUTTI_TRACE") {
  const Scratch folder;
  const auto unused = folder / "unused.json";
  const auto chosen = folder / "chosen.json";
  setenv("TUTTI_TRACE", unused.c_str(), 1);
  for (const std::string& path : {std::string(), chosen.string()}) {
    Team team = tutti::fork({.workers = 1, .trace = path});
    team.function({.outputs = {exp(constant(scalar(1.0)))}})();
  }
  unsetenv("TUTTI_TRACE");
  CHECK(!std::filesystem::exists(unused));
  CHECK(!spans_in(chosen, 1, 0).empty());
}

TEST_CASE(
    "the timeline has every rank's ops, copies, collectives and waits, while the team lives") {
  const Scratch folder;
  const auto path = folder / "trace.json";
  Team team = traced_team(path, 2);
  CHECK(spans_in(path, 1, 0).empty());
  const Expr x = input<float>("x", {rows});
  const Function f = team.function(
      {.name = "f", .inputs = {x}, .outputs = {sum(late_on_rank_1({x}, {DType::f32, {rows}}))}});
  f({ones<float>({4})}, {.slices = 2});

  std::array<std::multimap<std::string, Json>, 2> by_name;
  for (int rank = 0; rank < 2; ++rank) {
    std::set<std::string> kinds;
    const std::vector<Json> spans = spans_in(path, 1, rank);
    for (const Json& span : spans) {
      kinds.insert(span.at("cat").get<std::string>());
      by_name[rank].emplace(span.at("name").get<std::string>(), span);
      for (const Json& other : spans) {  // Perfetto needs them to nest.
        const bool starts_inside =
            other.at("ts") > span.at("ts") && other.at("ts") < end_of(span) - 0.0005;
        if (starts_inside) CHECK(end_of(other) <= end_of(span) + 0.0005);
      }
    }
    for (const char* kind : {"call", "op", "copy", "collective"}) CHECK(kinds.contains(kind));
    CHECK(by_name[rank].count("a \"late\" \\ one\n\uFFFD") == 2);
  }
  // Rank 0 cannot leave the combine before rank 1 has entered it.
  CHECK(end_of(by_name[0].find("all_reduce")->second) >=
        by_name[1].find("all_reduce")->second.at("ts"));
  CHECK(by_name[0].count("waiting") > 0);

  Team second = traced_team(path, 1);
  second.all_reduce(shared("v", scalar(1.0)));
  CHECK(spans_in(path, 2, 0).at(0).at("cat") == "collective");
  CHECK(!spans_in(path, 1, 1).empty());
  CHECK_REFUSED(traced_team(folder / "no/trace.json", 1), "cannot write the trace");
}

TEST_CASE("a call with too many steps for the log says so, and the next is recorded") {
  const Scratch folder;
  Team team = traced_team(folder / "trace.json", 1);
  const Expr x = input<float>("x", {rows});
  const Function f = team.function({.name = "f", .inputs = {x}, .outputs = {sum(x)}});
  const auto call = [&] {
    CHECK(f({ones<float>({25'000})}, {.slices = 25'000})[0].item<float>() == 25'000);
    return contents_of(folder / "trace.json");
  };
  CHECK(call().find("too many steps") != std::string::npos);
  CHECK(call().find("\"slice\":24999") != std::string::npos);
}

TEST_CASE("--trace and --profile leave the results as they are") {
  const Scratch home;
  save_npz(home / "data.npz", {{"x", random_array({4, 2}, 1, DType::f32)},
                               {"y", array<std::int64_t>({4}, {0, 1, 0, 1})}});
  const std::string command =
      "$0 train --model logreg --dataset data.npz --batch-size 4 --steps 3 --workers 2 --json ";
  Terminal user(home, command + ">plain && " + command + "--trace t.json --profile >watched");
  for (const char* words : {"built at", "matmul", "waiting", "the slowest is rank"})
    user.expect(words);
  REQUIRE(user.status() == 0);
  CHECK(Json::parse(contents_of(home / "plain")).at("losses") ==
        Json::parse(contents_of(home / "watched")).at("losses"));
  CHECK(std::ranges::count_if(spans_in(home / "t.json", 1, 1),
                              [](const Json& span) { return span.at("name") == "step"; }) == 3);
}

}  // namespace tutti::test
