// A program that uses every core name. It must go on compiling, linking and passing unchanged.
#include <cstdio>
#include <tutti/tutti.hpp>
#include <utility>

namespace tt = tutti;

// Linked, but never called: other tests check what these do.
void arrays(const std::filesystem::path& path) {
  tt::Array a = tt::zeros<float>(tt::Shape{2, 3}).slice(0, 1).copy();
  const tt::Values<float> values = a.values<float>();
  const std::span<const float> view = std::as_const(a).values<float>();
  if (a.is_shared() || a.dtype() == tt::DType::boolean || a.size() == a.shape()[0]) a = tt::Array();
  tt::save_npy(path, tt::scalar(values[0] + view[0] + tt::load_npy(path).item<float>()));
  tt::save_npz(path, tt::load_npz(path));
}

std::vector<tt::Expr> expressions(const tt::Kernel& kernel) {
  const tt::Expr x = tt::input<float>("x", {tt::rows, tt::Dim("n") * 2});
  const tt::Shared w = tt::shared("w", tt::ones<float>({2}), {tt::Dim("n")});
  const tt::Shared v = tt::shared("v", tt::ones<float>({2}));
  const tt::Expr c = tt::constant(tt::ones<std::int32_t>({2}));
  const tt::Expr loss = mean(cross_entropy(dropout(matmul(x, transpose(w)), 0.5), c));
  grad(loss, {x, w});
  grad(loss, std::vector<tt::Expr>{x});
  grad(loss, std::vector<tt::Shared>{v, w});
  return {grad(loss, w),
          where(x < 1, -x + 1, x > 2) - equal(x, x) * maximum(x, 0) / minimum(1.5, x),
          exp(log(sqrt(tanh(abs(relu(sigmoid(x))))))),
          reshape(cast(x, c.dtype()), x.dims()),
          sum(x) + max(x) + min(x) + prod(x),
          sum(x, 0) + mean(x, 0) + max(x, 0) + min(x, 0) + prod(x, -1),
          take(softmax(x, 1), argmax(x, 1)),
          combine(x, tt::Reduce::gather) + combine(x, tt::Reduce::sum, tt::Scope::worker),
          global(kernel({x}, tt::Type{tt::DType::f64, {tt::rows}})),
          tt::Expr()};
}

void calls(tt::Team& team, const tt::Shared& w, const tt::Expr& x, const tt::Array& a) {
  const tt::Function f = team.function({.name = "f",
                                        .inputs = {x},
                                        .outputs = {x, {x, tt::Reduce::none}},
                                        .updates = {{w, x}, {w, x, tt::Scope::team}},
                                        .givens = {{x, w}}});
  f(f(), {.batch = tt::Range{0, 1}, .local_batch = {a}, .slices = 2, .outputs = {0}});
  f.solo({a, 0.1}, {.batch = std::vector<std::int64_t>{1, 0}});
}

void variables(tt::Team& team, const tt::Shared& w) {
  team.set(w, team.get(w, team.pids()[0]), 0);
  team.broadcast(w);
  team.broadcast(w, team.data<float>(team.shapes(w)[0]));
  team.scatter(w, team.get(w), tt::Selection());
  team.scatter(w, team.gather(w, tt::Join::concat));
  team.all_gather(w);
  team.reduce(w, tt::Reduce::prod);
  team.all_reduce(w);
  team.all_reduce(std::vector{w, w}, tt::Reduce::min);
  team = tt::fork({.device = tt::DeviceKind::cuda, .seed = 1, .timeout = std::chrono::seconds(1)});
  try {
    tt::repl(team);
  } catch (const tt::WorkerLost& lost) {
    if (lost.rank() > 0) team.restart();
  }
}

int main() {
  const tt::Kernel row = tt::kernel("row", [](tt::KernelCall& call) {
    for (std::int64_t i = 0; i < call.input(0).shape()[0]; ++i)
      call.output(0).values<std::int64_t>()[i] = call.first_row() + i + 10L * call.rank();
  });
  const tt::Task refuse = tt::task("refuse", [](tt::Worker& worker, std::string_view name) {
    if (worker.rank() == worker.team_size() - 1) throw tt::Error("no");
    if (!name.empty()) worker.set(name, worker.get(name));
    return std::string();
  });
  tt::Team team = tt::fork({.workers = 2, .device = tt::DeviceKind::cpu});
  const tt::Expr x = tt::input<float>("x", {tt::rows});
  const tt::Expr rows = row({x}, {tt::DType::i64, {tt::rows}});
  const tt::Function f = team.function({.inputs = {x}, .outputs = {sum(x), sum(rows)}});
  team.distribute();
  const std::vector<tt::Array> sums = f({team.data(tt::array<float>({4}, {1, 2, 3, 4}))});
  bool good = sums[0].item<float>() == 10 && sums[1].item<int>() == 0 + 1 + 12 + 13;
  try {
    team.run(refuse);
    good = false;
  } catch (const tt::WorkerError& error) {  // The library's type is the program's.
    good = good && error.rank() == team.size() - 1;
  }
  std::puts(good ? "right" : "wrong");
  return good ? 0 : 1;
}
