// Checkpoints that an earlier tutti wrote, which every later one must open and resume. Never write
// them anew. Each is step 5 of the run below; the losses are those of a run that did not stop, and
// the fingerprints were computed with NumPy.
#include "test/apps/command.hpp"

namespace tutti::test {
namespace {

struct StoredVariable {
  Shape shape;
  Doubles fingerprints;  // Of each copy: its first element, plus twice the second, and so on.
  DType dtype = DType::f32;
};

struct StoredRun {
  std::string file;
  std::string flags;
  std::map<std::string, std::string> notes;  // Besides `common_notes`.
  std::map<std::string, StoredVariable> variables;
  Doubles next_losses;
};

const std::map<std::string, std::string> common_notes{
    {"--batch-size", "11"}, {"--clip-norm", "off"},
    {"--cosine", "off"},    {"--rate-warmup", "0"},
    {"calls", "5"},         {"--weight-decay", "0"},
    {"dropout", "on"},      {"shuffling", "on"},
    {"steps", "5"},         {"the training data", "u8[40, 1, 4, 4]"}};

const StoredRun stored_runs[] = {
    {"v1-adam.ckpt",
     "--model custom_mlp:1,8,0.2,0.3 --opt adam --learning-rate 0.01 --gamma 0.9 --seed 5 "
     "--workers 2",
     {{"--model", "custom_mlp:1,8,0.2,0.3"},
      {"--opt", "adam"},
      {"--learning-rate", "0.01"},
      {"--gamma", "0.9"},
      {"--seed", "5"}},
     {{"fc1.bias", {{8}, {-0.9211165928281844}}},
      {"fc1.bias.mean", {{8}, {0.12259439518675208}}},
      {"fc1.bias.square_mean", {{8}, {0.00042477750568536976}}},
      {"fc1.bias.steps", {{}, {5}, DType::i64}},
      {"fc1.weight", {{8, 16}, {122.4111529875081}}},
      {"fc1.weight.mean", {{8, 16}, {14.680849946293165}}},
      {"fc1.weight.square_mean", {{8, 16}, {0.03006227061353}}},
      {"fc1.weight.steps", {{}, {5}, DType::i64}},
      {"fc2.bias", {{3}, {-0.32481205463409424}}},
      {"fc2.bias.mean", {{3}, {-0.03467324562370777}}},
      {"fc2.bias.square_mean", {{3}, {0.0006689298170385882}}},
      {"fc2.bias.steps", {{}, {5}, DType::i64}},
      {"fc2.weight", {{3, 8}, {7.6866143345832825}}},
      {"fc2.weight.mean", {{3, 8}, {-0.7108997480609105}}},
      {"fc2.weight.square_mean", {{3, 8}, {0.003626662715080442}}},
      {"fc2.weight.steps", {{}, {5}, DType::i64}}},
     {1.0733898, 1.2072411, 1.0912693, 1.0844918, 1.0775214}},
    // Each rank has a velocity of its own.
    {"v1-local.ckpt",
     "--model logreg --opt momentum --learning-rate 0.05 --sync local --workers 3",
     {{"--model", "logreg"},
      {"--opt", "momentum"},
      {"--learning-rate", "0.05"},
      {"--gamma", "1"},
      {"--seed", "0"}},
     {{"fc1.bias", {{3}, {0.14562496915459633}}},
      {"fc1.bias.velocity", {{3}, {1.1832428574562073, 1.7042500376701355, -0.2046567127108574}}},
      {"fc1.weight", {{3, 16}, {-12.836775237927213}}},
      {"fc1.weight.velocity",
       {{3, 16}, {126.49274485185742, 193.69858914613724, -39.677768371999264}}}},
     {1.0616655, 1.1271991, 1.0540751, 1.0790094, 1.0987921}}};

std::filesystem::path path_of(const StoredRun& stored) { return STORED_CHECKPOINTS + stored.file; }

double fingerprint(const Array& array) {
  double sum = 0;
  for (double weight = 0; const double value : doubles(array)) sum += ++weight * value;
  return sum;
}

void check_copies(const std::vector<Array>& copies, const StoredVariable& want) {
  Doubles fingerprints;
  for (const Array& copy : copies) {
    CHECK(copy.dtype() == want.dtype);
    CHECK(copy.shape() == want.shape);
    fingerprints.push_back(fingerprint(copy));
  }
  CHECK(near(fingerprints, want.fingerprints, 1e-12));
}

}  // namespace

TEST_CASE("stored checkpoints open whole") {
  for (const StoredRun& stored : stored_runs) {
    INFO(stored.file);
    const nn::Checkpoint checkpoint = nn::load_checkpoint(path_of(stored));
    auto notes = common_notes;
    notes.insert(stored.notes.begin(), stored.notes.end());
    CHECK(checkpoint.notes == notes);
    REQUIRE(checkpoint.variables.size() == stored.variables.size());
    for (const auto& variable : stored.variables) {
      INFO(variable.first);
      check_copies(checkpoint.variables.at(variable.first), variable.second);
    }
  }
}

TEST_CASE("stored checkpoints resume as their runs would have gone on") {
  for (const StoredRun& stored : stored_runs) {
    INFO(stored.file);
    const Command command;
    command.folder.write("run.ckpt", contents_of(path_of(stored)));
    const Report report =
        command.train(stored.flags + " --checkpoint run.ckpt --resume --steps 10");
    check_near(array<double>({-1}, report.losses), stored.next_losses);
  }
}

TEST_CASE("the optimizer states of local steps are averaged for another number of workers") {
  const Command command;
  command.folder.write("run.ckpt", contents_of(path_of(stored_runs[1])));
  nn::Checkpoint averaged = nn::load_checkpoint(command.folder / "run.ckpt");
  for (auto& [name, copies] : averaged.variables) {
    Doubles mean(copies[0].size());
    for (const Array& copy : copies) {
      for (std::size_t i = 0; i < mean.size(); ++i) mean[i] += doubles(copy)[i] / copies.size();
    }
    copies = {array<double>(copies[0].shape(), mean).astype(DType::f32)};
  }
  nn::save_checkpoint(command.folder / "averaged.ckpt", averaged);
  const std::string flags = stored_runs[1].flags + " --workers 2 --resume --steps 9 --checkpoint ";
  check_close(command.train(flags + "run.ckpt").losses,
              command.train(flags + "averaged.ckpt").losses, 1e-6);
}

TEST_CASE("a stored run in order, whose epochs had only whole batches, goes on at the same row") {
  const Command command;
  nn::Checkpoint checkpoint = nn::load_checkpoint(path_of(stored_runs[1]));
  checkpoint.notes["shuffling"] = "off";  // Its 5 steps were then an epoch of 3, and 2 more.
  nn::save_checkpoint(command.folder / "run.ckpt", checkpoint);
  const std::string flags = " --no-shuffle --checkpoint run.ckpt --resume --num-epochs 2";
  CHECK(command.train(stored_runs[1].flags + flags).losses.size() ==
        2);  // 11 rows, and the last 7.
}

}  // namespace tutti::test
