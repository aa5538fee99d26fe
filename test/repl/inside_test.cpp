// Looking inside a call, and the habits that people bring from Python.
#include <tutti/nn.hpp>

#include "test/repl/prompt.hpp"

namespace tutti::test {

TEST_CASE_FIXTURE(Prompt, "inspect finds a value by its name or its number, and changes nothing") {
  const Expr x = input<float>("x", {rows});
  const Shared w = shared("w", scalar(2.0F));
  const Expr scaled = x * w;
  const Expr hidden = named(scaled - mean(x), "hidden");
  const Expr twice = named(hidden + 1, "twice") * named(hidden + 2, "twice");
  const Function f = team.function({.name = "f", .inputs = {x}, .updates = {{w, sum(twice)}}});
  CHECK(say("inspect f([1, 2, 6], slices=2), hidden") == "f32[3] [-1, 1, 9]");
  CHECK_SAYS("graph f", "%1 = mul(x, %0)");
  CHECK(say("inspect f([1, 2, 6]), %1;\nsum(_), w") == "f32[] 18\nf32[] 2");
  refuses("inspect f([1]), hiden", "did you mean 'hidden'");
  refuses("inspect f([1]), twice", "choose one of [%");
  refuses("inspect f([1]), %99", "no value '%99'");
}

TEST_CASE_FIXTURE(Prompt, "grads shows each parameter's gradient, and names those without one") {
  const nn::Module net;
  const Expr x = input<float>("x", {rows, 2});
  const Expr loss = sum(linear(net["used"], x, 1));
  linear(net["idle"], x, 1, false);
  const Function f = team.function(
      {.name = "f", .inputs = {x}, .updates = nn::adam().minimize(loss, net.parameters(), 1)});
  const std::string table = say("grads f([[1, 0], [2, 4]])");
  for (const char* words : {"used.weight  [1, 2]     5      0", "used.bias    [1]        2      0",
                            "the loss does not reach idle.weight"})
    CHECK_MESSAGE(table.find(words) != std::string::npos, table);
  CHECK_SAYS("time f([[1, 0], [2, 4]])", "  used\n");
  refuses("def g() = 1\ngrads g()", "gradient of no variable");
}

TEST_CASE_FIXTURE(Prompt, "under a named reduction, they show what the micro-batches compute") {
  const Expr x = input<float>("x", {rows});
  const Shared w = shared("w", scalar(1.0F));
  const Expr loss = w * mean(square(named(x - mean(x), "centred")));
  const Expr penalized = loss + 0 * square(grad(loss, w));
  const Function f = team.function(
      {.name = "f", .inputs = {x}, .updates = nn::sgd().minimize(loss, {w}, 1, nn::Sync::average)});
  const Function g =
      team.function({.name = "g", .inputs = {x}, .updates = nn::sgd().minimize(penalized, {w}, 1)});
  say("xs = [1, 3, 10, 12, 20, 22]");
  CHECK(say("inspect f(xs), centred") == "f32[6] [-1, 1, -1, 1, -1, 1]");
  CHECK_SAYS("grads f(xs)", "w  []        1");
  CHECK(std::ranges::count(say("grads g(xs)"), '\n') == 1);
}

TEST_CASE_FIXTURE(Prompt, "a prompt that opens on a NaN says so first") {
  const Shared w = shared("w", scalar(1.0F));
  const Shared best = shared("best", scalar(INFINITY));
  team.get({w, best});
  CHECK(say("1") == "1");
  team.set(w, scalar(NAN), 2);
  const std::string said = say("1");
  CHECK(said.starts_with("a NaN has already reached w, "));
  CHECK(said.find("TUTTI_CHECK_NAN=1") != std::string::npos);
  CHECK(say("1") == "1");
}

TEST_CASE_FIXTURE(Prompt, "lines may be continued, joined and asked about, as in IPython") {
  CHECK(say("a = [[1, 2],  # a row\n     [3, 4]]\nb = 1 + \\\n 2; b * 2;\n_, a.shape, a.T[0]") ==
        "6\ni64[2] [2, 2]\ni64[2] [1, 3]");
  CHECK(say("a[a > 1], a[[0, 1] > 0]") == "i64[3] [2, 3, 4]\ni64[1, 2]\n[[3, 4]]");
  CHECK(say("var w = 1.0\nw?") == "w  f32[]  a variable");
  CHECK(say("grads, history = 3, 4\ngrads * 2\nhistory") == "6\n4");
  CHECK(say("sum(ones((2, 3)), axis=0), zeros(1)\ndel b") == "f32[3] [2, 2, 2]\nf32[1] [0]");
  refuses("a += 1", "a = a + b");
  CHECK(say("%whos") == say("vars"));
  CHECK(say("?grads") == say("help grads"));
  refuses("sum([1,\n\n2", "s:1: ");
  CHECK(say("var s: f32[rows] = [1, 2, 3, 4, 5, 6]\ndef f() = sum(s)\nf(local_batch=[[1], 0:2, "
            "[]])") == "f32[] 9");
}

TEST_CASE_FIXTURE(Prompt, "advice names what can be typed here") {
  say("input x: f32[rows]\ndef f(x) = sum(x)\nvar s: f32[rows] = [1, 2, 3, 4]");
  refuses("f(cast([1], f64))", "cast(VALUE, DTYPE)");
  refuses("gather s", "`by concat`");
  refuses("def g() = sum(x)", "after `def`");
  refuses("def g(x) = x[x > 0]", "where(MASK, VALUE, 0)");
}

}  // namespace tutti::test
