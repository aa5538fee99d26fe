// Whole jobs under the real mpirun, seen from outside.
#include <sys/wait.h>
#include <unistd.h>

#include <nlohmann/json.hpp>
#include <thread>

#include "test/support/checks.hpp"
#include "test/support/scratch.hpp"
#include "tutti/io.hpp"

namespace tutti::test {
namespace {

using doctest::Contains;
using Json = nlohmann::json;

#ifdef __SANITIZE_ADDRESS__
constexpr bool sanitized = true;
#else
constexpr bool sanitized = false;
#endif

struct Job {
  int status;
  doctest::String out, err;
};

std::string on_hosts(int hosts) { return "'" LAUNCH "' " + std::to_string(hosts) + ' '; }

// A folder with data.npz, in which to run shell commands.
struct Folder {
  Folder() {
    Array y = zeros<std::int64_t>({24});
    for (int row = 0; std::int64_t& label : y.values<std::int64_t>()) label = row++ % 3;
    save_npz(scratch / "data.npz", {{"x", random_array({24, 1, 28, 28}, 1, DType::f32)}, {"y", y}});
  }

  Job run(const std::string& command) const {
    const std::string script = "cd '" + scratch.path().string() + "' && " + command + " >out 2>err";
    return {std::system(script.c_str()), contents_of(scratch / "out").c_str(),
            contents_of(scratch / "err").c_str()};
  }

  Job scenario(int hosts, const std::string& name) const {
    return run(on_hosts(hosts) + "'" HOSTS_PROGRAM "' --no-skip '-tc=scenario: " + name + "'");
  }

  Job try_train(const std::string& launcher, const std::string& flags) const {
    return run(launcher + "'" TUTTI_COMMAND "' train --json --device cpu --dataset data.npz " +
               "--batch-size 11 " + flags);
  }

  Json train(const std::string& launcher, const std::string& flags) const {
    const Job job = try_train(launcher, flags);
    REQUIRE_MESSAGE(job.status == 0, job.err);
    return Json::parse(job.out.c_str());  // So there is just one report.
  }

  void check_parity(const std::string& flags) const {
    const Json alone = train("", flags + " --workers 1");
    const Json spread = train(on_hosts(2), flags + " --workers 2");
    CHECK(spread["workers"] == 4);
    CHECK(spread["hosts"] == 2);
    check_close(spread["losses"].get<Doubles>(), alone["losses"].get<Doubles>(), 1e-4);
  }

  Scratch scratch;
};

bool is_running(int pid) {
  const std::string stat = contents_of("/proc/" + std::to_string(pid) + "/stat");
  return !stat.empty() && stat.find(") Z") == std::string::npos;
}

void check_all_gone(const Job& job, int processes) {
  std::istringstream words(job.out.c_str());
  for (std::string word; words >> word;) {
    int pid = 0;
    if (word != "pid" || !(words >> pid)) continue;
    --processes;
    for (int turn = 0; turn < 1000 && is_running(pid); ++turn) usleep(10'000);
    CHECK(!is_running(pid));
  }
  CHECK(processes == 0);
}

TEST_CASE_FIXTURE(Folder, "mlp and moe on 2 hosts of 2 workers have one worker's losses") {
  check_parity("--model mlp --steps 3");
  check_parity("--model moe --experts 4 --top-k 2 --steps 3");
}

TEST_CASE_FIXTURE(Folder, "so has resnet18" * doctest::skip(sanitized)) {
  check_parity("--model resnet18 --steps 2 --learning-rate 0.001");
}

TEST_CASE_FIXTURE(Folder, "host 0 alone prints and writes, and a run resumes on any hosts") {
  const std::string flags = "--model mlp --opt adam --learning-rate 0.001 --workers 1 ";
  const auto whole = train("", flags + "--steps 6")["losses"].get<Doubles>();
  const std::string resumed = flags + "--checkpoint run.npz --resume --log log.csv --steps ";
  const Job first = try_train(on_hosts(3), resumed + "2");
  REQUIRE_MESSAGE(first.status == 0, first.err);
  const std::string err = first.err.c_str();
  for (const char* once : {"there is no run.npz yet", "epoch 1/1"}) {
    CHECK(err.find(once) != std::string::npos);
    CHECK(err.find(once) == err.rfind(once));
  }
  train(on_hosts(2), resumed + "4");
  check_close(train("", resumed + "6")["losses"].get<Doubles>(), {whole[4], whole[5]}, 1e-4);
  CHECK(std::ranges::count(contents_of(scratch / "log.csv"), '\n') == 7);
}

TEST_CASE_FIXTURE(Folder, "a host that ends early is named") {
  const Job job = scenario(3, "ends early");
  CHECK_MESSAGE(job.status == 0, job.out, job.err);
  CHECK(job.out == Contains("host 0 calls function 0"));
  CHECK(job.out == Contains("while host 1 has ended"));
}

TEST_CASE_FIXTURE(Folder, "a host that fails is not taken for one that makes other calls") {
  const Job job = try_train(on_hosts(2), "--model mlp --workers 1 --save no/such/folder.npz");
  CHECK(job.status != 0);
  CHECK(job.err == Contains("cannot write no/such/folder.npz"));
  CHECK(job.err == Contains("another host has failed"));
  CHECK(job.err != Contains("same calls"));
}

TEST_CASE_FIXTURE(Folder, "host 0 traces and profiles the ranks of all hosts, on one clock") {
  const std::string flags = "--model mlp --steps 3 --workers 2 ";
  // As on real hosts, only the first gets the launcher's environment, and the clocks differ.
  const std::string second = "'" TUTTI_COMMAND
                             "' train --json --device cpu --dataset data.npz "
                             "--batch-size 11 " +
                             flags;
  const bool shifts_clock = run("unshare --time --monotonic 1000 true").status == 0;
  const Job job = try_train(
      on_hosts(1), flags + "--trace t.json --profile : -np 1 " +
                       (shifts_clock ? "unshare --time --fork --monotonic 1000 " : "") + second);
  REQUIRE_MESSAGE(job.status == 0, job.err);
  CHECK(job.err == Contains("\n   3  "));                       // The last rank's row.
  std::map<int, std::vector<std::pair<double, double>>> steps;  // By rank.
  const Json trace = Json::parse(contents_of(scratch / "t.json"));
  for (const Json& event : trace.at("traceEvents")) {
    if (event.at("name") != "step") continue;
    const double begin = event.at("ts");
    steps[event.at("tid").get<int>() - 1].emplace_back(begin,
                                                       begin + event.at("dur").get<double>());
  }
  REQUIRE(steps.size() == 4);
  constexpr double clock_error = 20'000;  // Microseconds, on a machine that may be busy.
  for (const auto& [rank, spans] : steps) {
    REQUIRE(spans.size() == 3);
    for (std::size_t step = 0; step < 3; ++step) {  // They share a combine, so they overlap.
      CHECK(spans[step].first < steps[0][step].second + clock_error);
      CHECK(steps[0][step].first < spans[step].second + clock_error);
    }
  }
}

TEST_CASE_FIXTURE(Folder, "a host that is killed ends the job, and no process is left") {
  const Job job = scenario(2, "killed");
  CHECK(job.status != 0);
  CHECK(job.err == Contains("rank 1"));
  check_all_gone(job, 4);
}

TEST_CASE_FIXTURE(Folder, "so does one that is stuck, if there is a timeout") {
  const Job inside = scenario(2, "stuck in a call");
  CHECK(inside.status != 0);
  CHECK(inside.err == Contains("host 0 is ending the job: timed out: it waited 1 s for host 1"));
  check_all_gone(inside, 4);
  const Job between = scenario(3, "stuck between calls");
  CHECK(between.status != 0);
  CHECK(between.err == Contains("waited 1 s for host 2"));
  check_all_gone(between, 3);
}

TEST_CASE_FIXTURE(Folder,
                  "under a launcher tutti refuses to run without MPI, or on the wrong one") {
  const std::string flags = "--model mlp --steps 1 --workers 1";
  const Job job = try_train("TUTTI_PLUGIN_PATH=. " + on_hosts(2), flags);
  CHECK(job.status != 0);
  CHECK(job.out == "");
  CHECK(job.err == Contains("MPI plugin, libtutti_mpi.so, is not in [.]"));
  CHECK(try_train(on_hosts(1) + "env OMPI_COMM_WORLD_SIZE=2 ", flags).err ==
        Contains("MPI sees 1 of its 2 processes"));
  CHECK(train("TUTTI_PLUGIN_PATH=. TUTTI_ALONE=1 PMI_SIZE=2 ", flags)["workers"] == 1);
}

TEST_CASE_FIXTURE(Folder, "a host that is pinned to one core gets a warning" *
                              doctest::skip(std::thread::hardware_concurrency() < 2)) {
  const Job job = try_train(on_hosts(1) + "--bind-to hwthread ", "--model mlp --steps 1");
  CHECK(job.status == 0);
  CHECK(job.err == Contains("--bind-to none"));
}

}  // namespace
}  // namespace tutti::test
