#include "run/experiment/reference.hpp"

#include <fmt/core.h>
#include <malloc.h>

#include <algorithm>

#include "base/clock.hpp"
#include "base/stop_request.hpp"
#include "base/units.hpp"
#include "base/values.hpp"
#include "data/dataset.hpp"
#include "data/reference_table.hpp"
#include "graph/measures.hpp"
#include "plan/verify/representatives.hpp"
#include "run/engine/engine.hpp"
#include "run/experiment/changes.hpp"
#include "run/experiment/newest_readable.hpp"
#include "run/experiment/objective_graph.hpp"
#include "run/experiment/preflight.hpp"
#include "run/messages.hpp"

namespace keel {
namespace {

/// What the run in output.dir has left.
struct KeptReference {
  std::string table;
  Progress progress;
  bool has_other_data = false;
};

KeptReference kept_reference(Experiment const& experiment) {
  auto const& now = experiment.spec().resolved;
  return from_newest_readable(experiment.spec().output.dir, [&](Checkpoint const& checkpoint) {
    auto const then = checkpoint.record(checkpoint_files::spec);
    bool const same_start =
        experiment.has_recorded_base() || then["model"]["from"] == now["model"]["from"];
    bool const same_objective = then["objective"]["name"] == now["objective"]["name"] &&
                                then["objective"]["reference"] == now["objective"]["reference"];
    bool const serves = same_start && same_objective && checkpoint.has_file(reference_file);
    return KeptReference{serves ? checkpoint.file(reference_file) : "",
                         checkpoint.manifest().progress,
                         saved_identity(checkpoint)["data"]["train"] !=
                             Value("checksum " + experiment.data().fingerprint)};
  });
}

/// The examples of other datasets that a table lacks, each once.
class Unscored : public Dataset {
 public:
  explicit Unscored(ReferenceTable const& table) : table_(table) {}

  void add(Dataset const& data, std::int64_t count) {
    for (std::int64_t position = 0; position < count; ++position) {
      heed_stop_request();
      auto const key = ReferenceTable::key_of(data.example(position));
      if (!table_.find(key)) drawn_.push_back({key, &data, position});
    }
    std::ranges::stable_sort(drawn_, {}, &Drawn::key);
    auto const is_same = [](Drawn const& one, Drawn const& other) { return one.key == other.key; };
    drawn_.erase(std::unique(drawn_.begin(), drawn_.end(), is_same), drawn_.end());
  }

  std::vector<ReferenceTable::Key> keys() const {
    std::vector<ReferenceTable::Key> all(drawn_.size());
    std::ranges::transform(drawn_, all.begin(), &Drawn::key);
    return all;
  }

  std::int64_t size() const override { return std::ssize(drawn_); }
  std::int64_t fill(std::int64_t at, Rows rows) const override {
    return drawn_[at].data->fill(drawn_[at].position, rows);
  }
  Example example(std::int64_t at) const override {
    return drawn_[at].data->example(drawn_[at].position);
  }
  std::vector<std::int64_t> documents(std::int64_t at) const override {
    return drawn_[at].data->documents(drawn_[at].position);
  }

 private:
  struct Drawn {
    ReferenceTable::Key key;
    Dataset const* data;
    std::int64_t position;
  };
  ReferenceTable const& table_;
  std::vector<Drawn> drawn_;
};

/// The same job on the model that objective.reference names.
std::unique_ptr<Experiment> other_reference(Experiment const& experiment) {
  auto const& spec = experiment.spec().resolved;
  auto const& from = spec["objective"]["reference"];
  auto const settings = spec.with("model", Value::map({{"from", from}}))
                            .with("data", without(spec["data"], {"tokenizer"}))
                            .with("optimizer", without(spec["optimizer"], {"groups"}))
                            .with("output", spec["output"].with("dir", no_run_folder));
  auto other = std::make_unique<Experiment>(SpecDocument{settings});
  require_same_tokenizer(experiment.tokenizer(), other->model(), from);
  auto const roles = [](Graph const& graph) {
    std::vector<InputRole> all(graph.inputs.size());
    std::ranges::transform(graph.inputs, all.begin(), &Input::role);
    return all;
  };
  if (roles(other->example_graph()) != roles(experiment.example_graph()))
    throw InputError(from.position(),
                     "the reference takes other inputs than the model that is trained. Choose one "
                     "of its family.");
  return other;
}

std::vector<float> scores_of_reference(Experiment const& experiment, Experiment const& reference,
                                       Dataset const& data, World const& world) {
  constexpr double seconds_between_lines = 30;
  auto const& spec = reference.spec();
  auto [compiler, program] = compile_for(reference, Purpose::predict, world);
  require_separate_documents(experiment, *compiler);
  Engine engine(*compiler, std::move(program), world, std::filesystem::temp_directory_path());
  reference.set_first_weights(engine);
  std::vector<float> scores;
  auto last_line = std::chrono::steady_clock::now();
  for (std::int64_t first = 0; first < data.size(); first += spec.train.batch) {
    auto const examples = std::min(spec.train.batch, data.size() - first);
    world.together([] { heed_stop_request(); });
    world.together([&] { feed_examples(engine, data, first, examples); });
    engine.predict({.tf32 = spec.train.tf32, .examples = examples});
    std::ranges::copy(engine.gather_logits(examples), std::back_inserter(scores));
    if (seconds_since(last_line) < seconds_between_lines) continue;
    inform(world, fmt::format("the reference has scored {} of {}", first + examples, data.size()));
    last_line = std::chrono::steady_clock::now();
  }
  return scores;
}

}  // namespace

void score_with_reference(Experiment const& experiment, std::int64_t steps, World const& world) {
  if (reference_source(experiment.example_graph()) < 0) return;
  auto const& data = experiment.data();
  auto& table = *data.reference;
  table.is_complete = false;
  // Rank 0's view of the folder counts.
  KeptReference kept;
  world.together([&] {
    if (world.rank() == 0) kept = kept_reference(experiment);
  });
  table.restore(world.broadcast(kept.table));
  auto const batch = experiment.spec().train.batch;
  auto const all = data.train->size();
  // A check starts at step 1, and a resume where the run stood.
  auto const resumed =
      kept.progress.data_position + std::min(steps - kept.progress.step, all) * batch;
  auto const reach = world.all_gather(
      kept.has_other_data ? all : std::max(resumed, std::min(steps, all) * batch))[0];

  Unscored unscored(table);
  std::unique_ptr<Experiment> other;
  world.together([&] {
    if (steps > 0 && reach < all) unscored.add(*data.train, reach);
    if (steps > 0 && reach >= all) unscored.add(*data.train_in_order, data.train_in_order->size());
    if (data.valid) unscored.add(*data.valid, data.valid->size());
    if (unscored.size() > 0 && !experiment.spec().objective.options["reference"].is_null())
      other = other_reference(experiment);
  });
  if (unscored.size() > 0) {
    inform(world, fmt::format("scoring {} with the reference model, once",
                              counted(unscored.size(), "example")));
    table.add(unscored.keys(),
              scores_of_reference(experiment, other ? *other : experiment, unscored, world));
    malloc_trim(0);
  }
  table.is_complete = true;
}

std::string describe_reference(Experiment const& experiment, Job const& job) {
  if (reference_source(job.graph) < 0) return {};
  auto const other = experiment.spec().objective.options["reference"].is_null()
                         ? nullptr
                         : other_reference(experiment);
  auto const& reference = other ? *other : experiment;
  auto spec = reference.spec();
  spec.train.micro_batch = job.batching.per_rank;
  Compiler const compiler(reference.job(spec, job.mesh.ranks(), job.target, Purpose::predict));
  std::int64_t most = 0;
  compiler.sketch(those_that_represent(compiler.representatives()),
                  [&](int /*rank*/, Program const& program) {
                    most = std::max(most, program.plan().arenas.device);
                  });
  return fmt::format(
      "the reference takes one forward pass over the data, with up to {} on a rank, and is freed "
      "before training.\n",
      format_bytes(most));
}

std::string reference_record(Experiment const& experiment) {
  return experiment.data().reference->bytes();
}

}  // namespace keel
