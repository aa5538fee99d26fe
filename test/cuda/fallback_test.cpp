// What a team does when the stand-in refuses something, and what it asks of the driver otherwise.
#include <dlfcn.h>

#include <cstdlib>
#include <numeric>
#include <tutti/nn.hpp>

#include "test/cuda/child.hpp"
#include "test/support/checks.hpp"
#include "test/support/scratch.hpp"

namespace tutti::test {
namespace {

namespace fs = std::filesystem;
using doctest::Contains;
using Variables = std::map<std::string, std::string>;

const Task counter = task("count", [](Worker&, std::string_view what) {
  void* count = dlsym(dlopen("libcuda.so.1", RTLD_LAZY), "stand_in_count");
  return std::to_string(
      *reinterpret_cast<long* (*)(const char*)>(count)(std::string(what).c_str()));
});

long count_on(Team& team, int rank, const char* what) {
  return std::stol(team.run(counter, what).at(rank));
}

void expect(bool holds, const std::string& claim) {
  if (!holds) throw Error("it is not true that " + claim);
}

// What `body` prints and throws on a team of two, and then "done" if it ends.
std::string outcome_of(const Variables& variables, const std::function<void(Team&)>& body) {
  return output_of_child([&] {
    unsetenv("TUTTI_STRICT");
    for (const auto& [name, value] : variables) setenv(name.c_str(), value.c_str(), 1);
    Team team = tutti::fork({.workers = 2});
    body(team);
    return "done";
  });
}

// Steps that use cuDNN, page-locked memory, graphs and a collective, checked against the CPU's.
void train(Team& team) {
  Team cpu = tutti::fork({.workers = 1, .device = DeviceKind::reference});
  const Expr x = input<float>("x", {rows, 2, 32, 32});
  const Shared w = shared("w", random_array({3, 2, 3, 3}, 1, DType::f32));
  const Expr loss = mean(square(conv2d(x, w)));
  const FunctionSpec spec{
      .inputs = {x}, .outputs = {loss}, .updates = {{w, w - 0.1 * grad(loss, w)}}};
  const Function step = team.function(spec);
  const Function expected = cpu.function(spec);
  const Array images = team.data(random_array({16, 2, 32, 32}, 2, DType::f32));
  for (int turn = 0; turn < 4; ++turn)
    expect(near(doubles(step({images})[0]), doubles(expected({images})[0])), "the loss is right");
}

// A layer whose sums are small whole numbers, and so exact in bf16.
void add_bias(Team& team) {
  const Expr x = input<float>("x", {rows, 8});
  const Expr y =
      matmul(x, shared("w", array({8, 16}, std::vector(128, 2.0F)))) + cast(arange(16), DType::f32);
  const Function layer = team.function(
      {.inputs = {x}, .outputs = {cast(y, DType::bf16)}, .precision = Precision::bf16});
  for (int turn = 0; turn < 3; ++turn) {
    const Doubles got =
        doubles(layer({array({6, 8}, std::vector(48, static_cast<float>(turn)))})[0]);
    for (int i = 0; i < 6 * 16; ++i) expect(got.at(i) == 16 * turn + i % 16, "the sum is right");
  }
}

void check_fallback(Variables variables, const std::string& cost, const std::string& cause,
                    void (*body)(Team&) = train) {
  const std::string warned = outcome_of(variables, body);
  INFO(warned);
  CHECK(warned.starts_with("tutti: warning: " + cost));
  CHECK(warned.find(cause) != std::string::npos);
  CHECK(warned.substr(warned.find('\n')) == "\ndone");  // Once, for all ranks and steps.
  variables["TUTTI_STRICT"] = "1";
  const std::string refused = outcome_of(variables, body);
  INFO(refused);
  CHECK(refused.find("TUTTI_STRICT=1 forbids " + cost) != std::string::npos);
  CHECK(refused.find(cause) != std::string::npos);
  CHECK(refused.find("warning") == std::string::npos);
}

// A folder with all of the stand-in's libraries but one.
struct Without : Scratch {
  explicit Without(const std::string& missing) {
    for (const auto& entry : fs::directory_iterator(STAND_IN)) {
      const std::string name = entry.path().filename();
      if (!name.starts_with(missing)) fs::create_symlink(entry.path(), path() / name);
    }
  }
  Variables variables() const { return {{"TUTTI_CUDA_LIBRARY_PATH", path()}}; }
};

TEST_CASE("with all that it needs, a strict team says nothing, even if its workers share a GPU") {
  CHECK(outcome_of({{"TUTTI_STRICT", "1"}}, train) == "done");
  CHECK(outcome_of({{"TUTTI_STRICT", "1"}, {"CUDA_VISIBLE_DEVICES", "1"}}, train) == "done");
  CHECK(outcome_of({{"TUTTI_STRICT", "1"}}, add_bias) == "done");
  CHECK(outcome_of({{"TUTTI_STRICT", "yes"}}, train) == "TUTTI_STRICT must be 0 or 1, not 'yes'");
}

TEST_CASE("each fallback gives the right answer and warns once, or in strict mode is an error") {
  check_fallback(Without("libnccl").variables(), "staging collectives",
                 "libnccl.so.2) was not found");
  check_fallback(Without("libcudnn").variables(), "convolving with plain",
                 "cudnn.so.9) was not found");
  check_fallback(Without("libnvrtc").variables(), "using the CPU", "NVRTC (libnvrtc.so.");
  check_fallback({{"TUTTI_STAND_IN_REFUSES", "convolutions"}}, "convolving with plain",
                 "no algorithm that works for conv2d of f32[8, 2, 32, 32] by [3, 2, 3, 3]");
  check_fallback({{"TUTTI_STAND_IN_REFUSES", "pinning"}}, "copying through pageable",
                 "`ulimit -l`");
  check_fallback({{"TUTTI_STAND_IN_REFUSES", "graphs"}}, "launching kernels one by one", "(901)");
  check_fallback({{"TUTTI_STAND_IN_REFUSES", "epilogues"}}, "adding a bias", "[3, 8] by [8, 16]",
                 add_bias);
  check_fallback({{"TUTTI_CACHE_DIR", "/dev/null/cache"}}, "compiling kernels anew",
                 "/dev/null/cache");
}

TEST_CASE("a GPU that is newer than NVRTC runs PTX") {
  CHECK(outcome_of({{"TUTTI_STRICT", "1"}, {"TUTTI_STAND_IN_ARCH", "120"}}, train) == "done");
}

TEST_CASE("a convolution whose best algorithm lacks memory takes the next") {
  CHECK(outcome_of({{"TUTTI_STRICT", "1"}, {"TUTTI_STAND_IN_REFUSES", "workspace"}}, train) ==
        "done");
}

TEST_CASE("a graph that the driver refuses is not captured again") {
  const auto body = [](Team& team) {
    const Shared w = shared("w", ones<float>({4, 4}));
    const Function f = team.function({.updates = {{w, tanh(matmul(w, w))}}});
    for (int turn = 0; turn < 6; ++turn) f();
    expect(count_on(team, 1, "captures") == 1, "there was one capture");
  };
  CHECK(outcome_of({{"TUTTI_STAND_IN_REFUSES", "graphs"}}, body).ends_with("\ndone"));
}

TEST_CASE("graphs are replayed however the buffers move, and few are made") {
  const auto body = [](Team& team) {
    const Array values = random_array({400, 3}, 1, DType::f32);
    const Shared data = shared("data", values, {rows, 3});
    const Shared w = shared("w", ones<float>({3, 3}));
    const Function f = team.function({.outputs = {sum(matmul(data, w), 1)}});
    const auto call = [&](std::int64_t row, float weight) {
      const Doubles got = doubles(f({}, {.local_batch = {Range{row, row + 1}}})[0]);
      const Doubles own = doubles(values.slice(row, row + 1));
      expect(near({got.at(0)}, {3 * weight * std::reduce(own.begin(), own.end())}), "it is right");
    };
    call(0, 1);
    const long launches = count_on(team, 0, "kernel launches");
    for (int row = 1; row < 40; ++row) call(row, 1);
    expect(count_on(team, 0, "captures") == 1, "one graph serves all rows");

    std::vector<Shared> ballast;  // Each takes the address that `w` has just left.
    for (int turn = 2; turn < 40; ++turn) {
      team.set(w, array<float>({3, 3}, std::vector<float>(9, turn)), 0);
      call(0, turn);
      team.get(ballast.emplace_back(shared("ballast", ones<float>({3, 3}))));
    }
    expect(count_on(team, 0, "captures") > 30, "the addresses changed");
    expect(count_on(team, 0, "graph instantiations") <= 16, "old graphs are updated");
    expect(count_on(team, 0, "kernel launches") == launches, "no kernel is launched by itself");
  };
  CHECK(outcome_of({{"TUTTI_STRICT", "1"}}, body) == "done");
}

TEST_CASE("each GPU holds four times the weights under Adam") {
  const auto body = [](Team& team) {
    const Expr x = input<float>("x", {rows, 512});
    const Expr tiny = sum(matmul(x, constant(ones<float>({512, 2}))));
    team.function({.inputs = {x}, .outputs = {tiny}})({ones<float>({2, 512})});
    const long before = count_on(team, 1, "peak bytes");  // What the libraries take.
    const nn::Module net;
    Expr hidden = x;
    for (int layer = 0; layer < 4; ++layer)  // 4 MiB in all.
      hidden = linear(net[std::to_string(layer)], hidden, 512, false);
    const Function step = team.function(
        {.inputs = {x}, .updates = nn::adam().minimize(mean(hidden), net.parameters(), 1e-3)});
    for (int call = 0; call < 3; ++call) step({ones<float>({2, 512})});
    const double times = static_cast<double>(count_on(team, 1, "peak bytes") - before) / (4 << 20);
    expect(times > 3.9 && times < 4.5, "it is about four, and not " + std::to_string(times));
  };
  CHECK(outcome_of({{"TUTTI_STRICT", "1"}}, body) == "done");
}

TEST_CASE("a call that does not fit a GPU says what it needs, and the slices that would do") {
  const auto body = [](Team& team) {
    const Expr x = input<float>("x", {rows, 1});
    const Shared w = shared("w", ones<float>({1, 1 << 18}));  // A row of the product is 1 MiB.
    team.function({.inputs = {x}, .outputs = {sum(matmul(x, w))}})({ones<float>({6000, 1})});
  };
  // The stand-in has 2 GiB, and here refuses blocks of 128 MiB or more.
  const std::string outcome = outcome_of({{"TUTTI_STAND_IN_REFUSES", "workspace"}}, body);
  CHECK(doctest::String(outcome.c_str()) == Contains("activations 5.9 GiB"));
  CHECK(doctest::String(outcome.c_str()) == Contains("would fit with `slices` = 32"));
}

TEST_CASE("a rank page-locks its own rows, and never a data set that batches are picked from") {
  const auto body = [](Team& team) {
    constexpr long mebibyte = 1 << 20;
    const Expr x = input<float>("x", {rows, 1024});
    const Function f = team.function({.inputs = {x}, .outputs = {max(x)}});
    Array data = team.data<float>({4096, 1024});  // 16 MiB
    std::iota(data.values<float>().begin(), data.values<float>().end(), 0);
    const auto last_of = [](int row) { return 1024.F * row + 1023; };
    std::vector<std::int64_t> picks(64, 7);
    picks.back() = 3000;
    expect(f({data}, {.batch = picks})[0].item<float>() == last_of(3000), "picked rows arrive");
    for (const int first : {0, 1000, 4032}) {
      const CallOptions options{.batch = Range{first, first + 64}, .slices = 3};
      expect(f({data}, options)[0].item<float>() == last_of(first + 63), "a range arrives");
    }
    for (const int rank : {0, 1})
      expect(count_on(team, rank, "locked bytes") < mebibyte, "only the batch is locked");
    expect(f({data})[0].item<float>() == last_of(4095), "the whole array arrives");
    for (const int rank : {0, 1})
      expect(count_on(team, rank, "locked bytes") / mebibyte == 8, "each locks its half");
    data = {};
    f({zeros<float>({2, 1024})});
    expect(count_on(team, 1, "locked bytes") < mebibyte, "a dropped array is unlocked");
  };
  CHECK(outcome_of({{"TUTTI_STRICT", "1"}}, body) == "done");
}

}  // namespace
}  // namespace tutti::test
