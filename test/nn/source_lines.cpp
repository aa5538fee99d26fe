// Which source lines the ops of layers, optimizers and the user's callbacks cite.
#include <filesystem>
#include <fstream>
#include <iostream>

#include "test/support/checks.hpp"

using namespace tutti;
using namespace tutti::test;

namespace {

// Returns what the prompt's `graph step` prints: each op of that function, with its source line.
std::string graph_of_step(Team& team) {
  const std::filesystem::path script = "source_lines.tutti";
  std::ofstream(script) << "graph step\n";
  std::ostringstream printed;
  std::streambuf* const terminal = std::cout.rdbuf(printed.rdbuf());
  const int failed_lines = repl(team, {.script = script}).failed_lines;
  std::cout.rdbuf(terminal);
  std::filesystem::remove(script);
  CHECK(failed_lines == 0);
  return printed.str();
}

}  // namespace

TEST_CASE("every op of a layer or an optimizer cites the user's file") {
  Team team = tutti::fork({.workers = 1});
  const nn::Module net;
  const Expr tokens = input<int>("tokens", {rows, 4});
  Expr y = layer_norm(net["ln"], embedding(net["embed"], tokens, 5, 4));
  y = self_attention(net["attention"], y, 2, {.causal = true, .dropout = 0.5});
  const Expr states = lstm(net["lstm"], transpose(y, {1, 0, 2}), 4);
  y = batch_norm(net["bn"], conv2d(net["conv"], expand_dims(y, 1), 4, 1));
  y = nn::global_max_pool2d(y) + nn::global_avg_pool2d(y) + nn::last_state(states) +
      nn::last_state(states, sum(tokens, 1));
  const auto expert = [](const nn::Module& own, const Expr& x) { return linear(own, x, 4); };
  const auto [output, balance, load] =
      mixture(net["moe"], y, expert, {.top_k = 2, .capacity_factor = 1});
  const std::vector<Shared> all = net.parameters();
  auto gradients = nn::gradients(mean(output) + balance, all, nn::Sync::average);
  gradients = nn::add_weight_decay(nn::clip_by_global_norm(gradients, 1), all, 0.1);
  std::vector<Update> updates = nn::adam().apply(all, gradients, 0.1);
  SUBCASE("with the default updates") {}
  SUBCASE("with the module's updates") {
    for (const Update& update : net.updates(nn::Sync::average)) updates.push_back(update);
  }
  const Function step = team.function({.name = "step", .inputs = {tokens}, .updates = updates});

  std::istringstream lines(graph_of_step(team));
  int cited = 0;
  for (std::string line; std::getline(lines, line);) {
    if (line.find(".cpp:") == std::string::npos) continue;
    CHECK_MESSAGE(line.find(" source_lines.cpp:") != std::string::npos, line);
    ++cited;
  }
  CHECK(cited > 100);
}

TEST_CASE("the ops of a user's callback keep their own lines") {
  const nn::Module net;
  const Expr x = input<float>("x", {rows, 2});
  const std::string cited = "source_lines.cpp:" + std::to_string(__LINE__ + 1) + ": matmul";
  const auto misfit = [&] { return matmul(x, full({3, 3}, 1)); };
  const auto as_callback = [&](const auto&...) { return misfit(); };
  const auto as_initializer = [&](const auto&...) { return zeros(misfit().dtype(), {}); };
  CHECK_REFUSED(mixture(net, x, as_callback), cited.c_str());
  CHECK_REFUSED(net.parameter("w", {}, as_initializer), cited.c_str());
  const Shared statistic = net.statistic("s", {}, nn::constant_init(0));
  CHECK_REFUSED(net.track(statistic, x, as_callback), cited.c_str());
}
