// Values at the prompt, against results that were worked out without tutti.
#include <iterator>

#include "test/repl/prompt.hpp"

namespace tutti::test {
namespace {

// Each value is flattened before it is compared.
const std::vector<std::pair<std::string, Doubles>> op_cases = {
    {"1 + 2 * 3 ** 2 - 8 / 4", {17}},
    {"-2 ** 2", {-4}},
    {"(v - 1) * 2 / [1, 2, 4]", {0, -3, 1}},
    {"-v ** 2", {-1, -4, -9}},
    {"stack([v < 1, v > 1, v <= 1, v >= 1])", {0, 1, 0, 0, 0, 1, 1, 1, 0, 1, 0, 1}},
    {"logical_xor(v == 1, equal(v, 3))", {1, 0, 1}},
    {"logical_and(v != 1, not_equal(v, 3))", {0, 1, 0}},
    {"logical_or(logical_not(v > 0), isnan([nan, 0, 0]))", {1, 1, 0}},
    {"isfinite([inf, 0])", {0, 1}},
    {"floor_divide([7, -7], 2) * 10 + remainder([7, -7], 2)", {31, -39}},
    {"maximum(v, 0) + minimum(v, 0) * 10 + pow(v, 2)", {2, -16, 12}},
    {"clip(v, -1, 2) + where(v > 0, 10, 20)", {11, 19, 12}},
    {"abs(v) * 100 + sign(v) * 10 + relu(v)", {111, 190, 313}},
    {"floor(v / 2) * 10 + ceil(v / 2)", {1, -11, 12}},
    {"sqrt(square(stop_gradient(v)))", {1, 2, 3}},
    {"stack([exp(1), log(2), log1p(2), sin(1), cos(1)])",
     {2.718282, .693147, 1.098612, .841471, .540302}},
    {"stack([tanh(1), erf(1), sigmoid(1), softplus(1), gelu(1)])",
     {.761594, .842701, .731059, 1.313262, .841345}},
    {"cast(v * 1.5, i32)", {1, -3, 4}},
    {"stack([sum(m), prod(m), max(m), min(m), mean(m)])", {21, 720, 6, 1, 3.5}},
    {"m - sum(m, axes=[1], keepdims=true) + var(m, 0)", {-2.75, -1.75, -.75, -8.75, -7.75, -6.75}},
    {"logsumexp(v)", {3.132845}},
    {"argmax(v, 0) * 10 + argmin(v, -1)", {21}},
    {"top_k(v, 2)[1]", {2, 0}},
    {"cumsum(m, 1)", {1, 3, 6, 4, 9, 15}},
    {"matmul(m, v)", {6, 12}},
    {"solve([[2, 0], [1, 1]], [2, 3]) + logdet(inverse([[1, 5], [0, 1]]))", {1, 2}},
    {"eigh(cholesky([[9, 0], [0, 4]]))[0]", {2, 3}},
    {"softmax([0, 0], 0) + log_softmax([0, 0], 0) + cross_entropy([0, 0, 0], 1)",
     {.905465, .905465}},
    {"conv2d(image, ones([1, 1, 1, 2]), stride=[1, 2], padding=[0, 1])", {1, 5, 4, 11}},
    {"max_pool2d(image, 2, stride=1) + avg_pool2d(image, [2, 3])", {8.5, 9.5}},
    {"recurrence(reshape(v, [3, 1, 1]), [[2]], relu)", {1, 0, 3}},
    {"squeeze(transpose(expand_dims(m, 0), [0, 2, 1]), 0)", {1, 4, 2, 5, 3, 6}},
    {"concatenate([flatten(transpose(m))[:2], broadcast_to(pi, [1])])", {1, 4, 3.141593}},
    {"pad(v, [[1, 0]], 9)", {9, 1, -2, 3}},
    {"take(m, [2], 1) + take_along_axis(m, [[0], [1]], 1)", {4, 11}},
    {"one_hot([1], 3) + zeros([3]) + full([3], 2) + zeros_like(v) + ones_like(v)", {3, 4, 3}},
    {"arange(3) + extent(5)", {5, 6, 7}},
    {"m[-1, ::-1]", {6, 5, 4}},
    {"m[[1, 0], 1:]", {5, 6, 2, 3}},
    {"dropout(v, 0) + floor(uniform([3])) + 0 * normal([3])", {1, -2, 3}},
    {"stack([round(2.5), trunc(-1.5), cbrt(27), rsqrt(4), exp2(3), log2(8), log10(100)])",
     {2, -1, 3, .5, 8, 3, 2}},
    {"stack([tan(1), asin(1), acos(0), atan(1), atan2(1, -1), expm1(1)])",
     {1.557408, 1.570796, 1.570796, .785398, 2.356194, 1.718282}},
    {"stack([sinh(1), cosh(1), asinh(1), acosh(2), atanh(0.5)])",
     {1.175201, 1.543081, .881374, 1.316958, .549306}},
    {"stack([erfc(1), lgamma(4), silu(1), gelu_tanh(1)])", {.157299, 1.791759, .731059, .841192}},
    {"hypot([3, 0, 0], 4) + fmod([7, -7, 1], 4) * 10 + copysign(100, v)", {135, -126, 114}},
    {"stack([any(isinf([1, inf])), all(v > 0)])", {1, 0}},
    {"cumprod(v, 0) * 100 + sort(v, descending=true) * 10 + cast(argsort(v), f32)",
     {131, -190, -618}},
    {"einsum(`ij,j->i`, [m, v])", {6, 12}},
    {"split(m, 2)[1] + split(m, [1], 1)[0]", {5, 6, 7, 8, 9, 10}},
    {"flip(v, 0) * 10 + roll(v, 1, 0)", {33, -19, 8}},
    {"tril(tile(v, [2, 1])) + triu(m, 2)", {1, 0, 3, 1, -2, 0}},
    {"pad(v, [[1, 1]], mode=reflect) * 10 + pad(v, [[1, 1]], mode=replicate)",
     {-19, 11, -22, 33, -17}},
    {"index(m, [[1, 0], [2, 1]])", {6, 2}},
    {"scatter(v, [0, 0], [5, 6], 0) * 10 + scatter_add(v, [1, 1], 2, 0)", {61, -18, 33}},
    {"bincount([2, 0, 2], 3) + bincount([1], 3, [5])", {1, 5, 2}},
    {"randint(4, 5, [2]) + categorical([-inf, 0])", {5, 5}},
    {"conv1d([[[1, 2, 3]]], [[[1, 1]]]) + conv_transpose1d([[[1]]], [[[10, 20]]])", {13, 25}},
    {"conv_transpose2d(image, ones([1, 1, 1, 1]), stride=[1, 2])[0, 0, 0]", {1, 0, 2, 0, 3}},
    {"conv3d(conv_transpose3d(ones([1, 1, 1, 1, 1]), ones([1, 1, 2, 2, 2])), ones([1, 1, 2, 1, "
     "2]))",
     {4, 4}},
    {"adaptive_max_pool2d(image, [1, 2]) * 10 + adaptive_avg_pool2d(image, [1, 2])", {53, 64}},
    {"avg_pool2d(image, 2, ceil_mode=true)", {3, 4.5}},
    {"resize(v, [5], mode=linear, align_corners=true)", {1, -.5, -2, .5, 3}},
    {"attention(m, 0 * m, m, causal=true)", {1, 2, 3, 2.5, 3.5, 4.5}},
    {"layer_norm([1, 3], epsilon=0) + rms_norm([2, 2], [10, 20], epsilon=0)", {9, 21}},
    {"group_norm([[1, 3, 8, 6]], 2, epsilon=0)", {-1, 1, 1, -1}},
    {"cross_entropy(0 * m, [1, -100], ignore=-100, mean=true)", {1.098612}},
    {"recurrence(zeros([2, 1, 3]), zeros([3, 1]), gru, h=[[8]])[1]", {2}},
    {"scan([h = 0.0], [x = v], [h + x], [h * 10])[1]", {0, 10, -10}},
    {"arange(12 / 4 - 1 + 0)", {0, 1}},
    {"grad(global(sum(end_stage(w * w))), [w])[0]", {2, -4, 6}},
    {"gather(w, concat)[2:4] + get(w)[0] + combine(w, max)[0]", {5, 3}},
};

}  // namespace

TEST_CASE_FIXTURE(Prompt, "every op gives the values that it should") {
  say("v = [1.0, -2, 3]\nm = cast([[1, 2, 3], [4, 5, 6]], f32)\nimage = reshape(m, [1, 1, 2, 3])\n"
      "v = get(v)\nvar w = v");
  const std::string file = folder / "value.npy";
  std::string all =
      "input to: i64[rows], x: f32[rows]\nroute = all_to_all(to, 2)\nat = send(route, x)\n"
      "def routed(to, x) = send_back(route, [at[0] * 10, at[1] * 100])\n";
  CHECK(say(all + "routed([1, 0, -1, 1], [1, 2, 3, 4])") == "f32[4] [100, 20, 0, 400]");
  all += "def own(x) = per_piece(x - mean(x))\n";
  CHECK(say(all + "own([1, 3, 5, 9, 7])") == "f32[5] [-1, 1, -2, 2, 0]");
  for (const auto& [value, expected] : op_cases) {
    INFO(value);
    say("save " + file + ' ' + value);
    check_near(load_npy(file), expected);
    all += value;
  }
  std::istringstream names(say("help ops"));
  for (std::string name; names >> name;)
    CHECK_MESSAGE(all.find(std::isalpha(name[0]) ? name + '(' : name) != std::string::npos, name);
}

TEST_CASE_FIXTURE(Prompt, "several names take several values, all or none") {
  say("input x: f32[rows]\ndef f(x) = sum(x), max(x)\na = 0");
  CHECK(say("a, b = f([1, 2, 4])\na, b") == "f32[] 7\nf32[] 4");
  CHECK(say("a, b = b, a\na, b") == "f32[] 4\nf32[] 7");
  refuses("a, b, c = f([1])", "2 values for 3 names");
  refuses("a, b = 1", "1 value for 2 names");
  refuses("a + 1, b = 1, 2", "only a name");
  CHECK(say("a, b") == "f32[] 4\nf32[] 7");
}

TEST_CASE_FIXTURE(Prompt, "the bounds of a slice may have the names of its axes") {
  say("input x: f32[n]\ndef halves(x) = x[:n / 2] + x[-(n / 2):]");
  CHECK(say("halves([1, 2, 0, 10, 20])") == "f32[2] [11, 22]");
}

TEST_CASE_FIXTURE(Prompt, "lines may end in LF, CR LF or CR") {
  for (const std::string end : {"\n", "\r\n", "\r"}) {
    CHECK(say("# a comment" + end + "a = 2.0" + end + end + "a * a" + end) == "4");
    refuses("a = 1" + end + end + "a +" + end, "s:3");
  }
}

TEST_CASE_FIXTURE(Prompt, "data is drawn once, and an expression of a variable stays one") {
  CHECK(say("a = normal([50])\nb = normal([50])\nmax(abs(a - a)), max(abs(a - b)) > 0") ==
        "f32[] 0\nbool[] true");
  CHECK(say("var w = 1.0\ntwice = 2 * w\nthen = get(w)\nset w = 5\ntwice, then") ==
        "f32[] 10\nf32[] 1");
  CHECK_SAYS("input x: f32[rows]\nprint exp(x)", "exp(x) : f32[rows]");
}

TEST_CASE_FIXTURE(Prompt,
                  "a function is called with batch, slices and outputs, on the team or solo") {
  say("input x: f32[rows], k: f32\nvar total = 0.0\nxs = arange(7, f32)\n"
      "def f(x, k) = mean(x) * k, sum(x) by max, total := total + sum(x)");
  CHECK(say("f(xs, 2)") == "f32[] 6\nf32[] 11");  // The shares are 0-2, 3-4 and 5-6.
  CHECK(say("f(xs, 1, batch=[6, 6, 0], outputs=0)") == "f32[] 4");
  CHECK(say("f(xs, 1, batch=1:7, slices=2)[1]") == "f32[] 6");
  CHECK(say("solo f(xs, 1, outputs=[1])") == "f32[] 21");
  CHECK(say("gather total") == "f32[3] [75, 75, 75]");
  CHECK(say("var d: f32[rows] = xs\ndef g() = d + 1\ng(local_batch=0:1), d[4]") ==
        "f32[3] [1, 4, 6]\nf32[] 4");
  CHECK(say("input e: f32[rows]\ndef h(e) = d + e, minibatch=e\nh([1, 2], batch=[6, 0])") ==
        "f32[2] [7, 2]");
}

TEST_CASE_FIXTURE(Prompt, "a mistake gets a caret, and a suggestion or the fix") {
  say("var weights = zeros([2])\ninput x: f32[rows]\ndef total(x) = sum(x)");
  CHECK(run("\nprint 1 + wieghts") ==
        "  print 1 + wieghts\n"
        "            ^~~~~~~\n"
        "error: s:2: there is no 'wieghts'; did you mean 'weights'?\n");
  const std::pair<const char*, const char*> cases[] = {
      {"stast weights", "did you mean 'stats'?"},
      {"totl([1])", "did you mean 'total'?"},
      {"diff weight", "did you mean 'weights'?"},
      {"help al_reduce", "did you mean 'all_reduce'?"},
      {"sum(weights, axs=0)", "did you mean 'axes'?"},
      {"total([1], slice=2)", "did you mean 'slices'?"},
      {"print (1 + 2", "expected ')'"},
      {"print 2 ^ 3", "a power is written **"},
      {"print 99999999999999999999", "out of range"},
      {"print weights@3", "no rank 3"},
      {"print weights[2]", "axis 0 has the length 2"},
      {"print [[1], [2, 3]] * 2", "rows of one length"},
      {"weights = 1", "`set weights = ...`"},
      {"set weights = zeros([3])", "cannot hold f32[3]"},
      {"total(x)", "depends on the input 'x'"},
      {"total()", "is missing"},
      {"def f(z) = z", "`input z: f32[rows, 3]`"},
      {"def f() = weights = 1", "written with :="},
      {"matmul(weights, ones([3]))", "error: s:1: matmul: "},
      {"grad(sum(weights), ones([2]))", "not built from this"},
      {"zeros([1000000, 1000000, 1000])", "out of memory"},
      {"step", "tutti train --repl"},
      {"workers 2", "the form is `workers`"},
      {"load nothing.npy", "No such file"}};
  for (const auto& [line, words] : cases) refuses(line, words);
}

TEST_CASE_FIXTURE(Prompt, "nesting has a limit, in one line and over many") {
  const auto times = [](const std::string& part, int count) {
    std::string text;
    while (count-- > 0) text += part;
    return text;
  };
  CHECK(say(times("abs(", 190) + "-1.5" + times(")", 190)) == "f32[] 1.5");
  for (const char* part : {"(", "[", "-", "f(", "1+", "2**", "a=", "local "})
    refuses("print " + times(part, 50'000) + "1", "nested more than 200 deep");
  refuses("print a" + times("[0]", 50'000), "nested more than 200 deep");
  refuses("a = 1\n" + times("a = [a]\n", 17), "nested at most 16 deep");
  refuses("a = 1\n" + times("a = [a, a, a, a]\n", 9), "a list may hold");
}

TEST_CASE_FIXTURE(Prompt, "mangled lines neither end the prompt nor harm the team") {
  const std::vector<std::string> lines = {"print w @ 1 [ 0 : 2 ] , sum ( xs , 0 )",
                                          "def g ( x ) = max ( x ) by max , local w := w + 1",
                                          "var u : f32 [ rows , 2 ] = xs",
                                          "set w @ 0 [ 1 ] = nan",
                                          "nan f ( xs , batch = 0 : 2 )",
                                          "scatter d = xs , batch = [ 1 , 0 ]",
                                          "all_to_all d , [ [ 1 ] ]",
                                          "stats pad ( w , [ [ 1 , 0 ] ] ) , d",
                                          "plan f , slices = 2",
                                          "reduce w , d by sum",
                                          "input z : i32 [ 2 * n ]",
                                          "q = top_k ( w , 1 ) [ - 1 ]"};
  std::vector<std::vector<std::string>> split;
  for (const std::string& line : lines) {
    std::istringstream words(line);
    split.emplace_back(std::istream_iterator<std::string>(words),
                       std::istream_iterator<std::string>());
  }
  std::mt19937 random(9);
  const auto any_of = [&](auto& list) -> auto& { return list[random() % list.size()]; };
  std::string script;
  for (int round = 0; round < 1500; ++round) {
    std::vector<std::string> words = any_of(split);
    for (int edit = 0; edit <= round % 2; ++edit)
      any_of(words) = round % 5 ? any_of(any_of(split)) : "";
    for (const std::string& word : words) script += word + ' ';
    script += '\n';
  }
  say("input x: f32[rows, 2]\nvar w = ones([2])\nxs = ones([3, 2])\nvar d: f32[rows, 2] = xs\n"
      "def f(x) = sum(x * w)");
  const std::vector<int> pids = team.pids();
  CHECK(run(script).find("internal error") == std::string::npos);
  CHECK(result.input_ended);
  CHECK(result.failed_lines < 1450);
  CHECK(say("input k: f32[rows]\ndef alive(k) = sum(k)\nalive([1, 2, 3])").ends_with("f32[] 6"));
  CHECK(team.pids() == pids);
}

}  // namespace tutti::test
