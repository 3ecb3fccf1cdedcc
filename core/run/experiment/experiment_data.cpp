#include "run/experiment/experiment_data.hpp"

#include <fmt/core.h>
#include <malloc.h>

#include <algorithm>

#include "base/suggest.hpp"
#include "base/units.hpp"
#include "base/values.hpp"
#include "data/files/byte_reader.hpp"
#include "data/files/file_format.hpp"
#include "data/label_checks.hpp"
#include "data/shared_starts.hpp"
#include "data/sources/mix.hpp"
#include "plan/packing/packing.hpp"
#include "run/experiment/experiment.hpp"
#include "run/experiment/model_source.hpp"
#include "run/experiment/prompt_data.hpp"
#include "run/messages.hpp"

namespace keel {
namespace {

constexpr std::int64_t byte_values = 256;
constexpr std::int64_t quickly_read_bytes = 32 << 20;

/// The product, or at least as many as any epoch has.
std::int64_t examples_in(std::int64_t batches, std::int64_t batch) {
  return std::min(batches, (std::int64_t{1} << 62) / batch) * batch;
}

/// Whether rows of text share windows, and so need packing not to see each other.
bool joins_documents_unasked(DataSpec const& data, ModelInputs const& inputs) {
  return !data.documents && data.join_rows && inputs.is_causal() && has_text_rows(data, inputs);
}

/// On the fewest ranks that the spec allows, and on twice as many, where a layout without a degree
/// has its effect. Empty if the job can be packed.
std::string obstacle_to_packing(Experiment const& experiment) {
  constexpr std::int64_t most_ranks = 1 << 20;
  std::int64_t ranks = 1;
  for (auto const& layout : experiment.spec().parallel) {
    auto const& degree = layout.options["degree"];
    if (!degree.is_null())
      ranks = std::min(ranks * std::min(degree.integer(), most_ranks), most_ranks);
  }
  for (auto const count : {ranks, 2 * ranks}) {
    try {
      auto const job = experiment.job(static_cast<int>(count), {});
      auto const policies = make_policies(job);
      auto obstacle = obstacle_to_packing(job, policies, arrange(job, policies));
      if (!obstacle.empty()) return obstacle;
    } catch (InputError const&) {
      continue;  // whoever compiles such a job reports this
    }
  }
  return {};
}

/// Stops counting beyond `enough`.
std::int64_t unpacked_size(std::filesystem::path const& file, std::int64_t enough) {
  auto const stored = File::open(file).size();
  auto const format = format_of(file);
  if (stored > enough || format == FileFormat::array || format == FileFormat::parquet)
    return stored;
  ByteReader reader(file);
  std::int64_t bytes = 0;
  for (std::string block; bytes <= enough && reader.append_to(block); block.clear())
    bytes += std::ssize(block);
  return bytes;
}

}  // namespace

std::string text_objection(DataSpec const& data, ModelSource const& model,
                           ModelInputs const& inputs) {
  if (!model.hub || !data.tokenizer.is_null()) return {};
  if (std::filesystem::exists(model.folder / "tokenizer.json")) return {};
  int const ids = inputs.find(InputRole::ids);
  if (ids < 0 || inputs.all[ids].limit == byte_values) return {};
  return fmt::format(
      "this is text, but {} has no tokenizer.json, and its model was not trained on bytes. Put its "
      "tokenizer in that folder, or set data.tokenizer: to its file, or to bytes.",
      model.folder.string());
}

std::string text_objection(Experiment const& experiment) {
  return text_objection(experiment.spec().data, experiment.model(),
                        ModelInputs(experiment.example_graph()));
}

bool wants_packing(Spec const& spec, Graph const& graph) {
  auto const& data = spec.data;
  // Examples that are all full and whole would only pay for packing's bookkeeping.
  bool const gains = spec.resolved["data"]["pack"] == Value(true) || data.documents == true ||
                     has_ragged_examples(data);
  return (data.pack && gains) || joins_documents_unasked(data, ModelInputs(graph));
}

bool wants_shared_starts(Experiment const& experiment, Spec const& spec, Graph const& graph) {
  if (auto const& stated = spec.resolved["data"]["share_starts"];
      !stated.is_null() && !spec.train.same_bits)
    return stated.boolean();
  if (samples_rollouts(spec)) return true;
  ModelInputs const inputs(graph);
  int const ids = inputs.find(InputRole::ids);
  bool const may_share = graph.task->causal || graph.task->documents > 1;
  // Windows of text begin anywhere.
  if (ids < 0 || !may_share || !spec.data.pack || !has_ragged_examples(spec.data) ||
      joins_documents_unasked(spec.data, inputs))
    return false;
  try {
    return gains_by_sharing(*experiment.data().train, ids);
  } catch (InputError const&) {
    return false;  // a plan can do without the data, and a run reports what is wrong with it
  }
}

Datasets open_experiment_data(Experiment const& experiment) {
  auto data = experiment.spec().data;
  auto const& graph = experiment.example_graph();
  if (samples_rollouts(experiment.spec()) && !has_ragged_examples(data))
    throw InputError(data.train.position(),
                     "this objective needs a file of rows, each with a prompt.");
  auto const obstacle =
      joins_documents_unasked(data, ModelInputs(graph)) ? obstacle_to_packing(experiment) : "";
  if (!obstacle.empty()) data.join_rows = false;
  auto sets = open_datasets(data, experiment.tokenizer(), graph, experiment.spec().train.seed,
                            with_reward_checks({.classes = experiment.model().classes,
                                                .text_objection = text_objection(experiment)},
                                               experiment.spec(), experiment.catalog()));
  if (!obstacle.empty()) {
    sets.notes.push_back(
        "each row of text is an example of its own, and shares no window: " + obstacle + ".");
  }
  // Rollouts are decoded by a small table, which this makes and which stays.
  if (samples_rollouts(experiment.spec())) experiment.tokenizer().decode({});
  // Neither the tables nor what tokenizing has freed may stay resident beside the plan.
  experiment.tokenizer().release_tables();
#ifdef __GLIBC__
  malloc_trim(0);
#endif
  return sets;
}

std::vector<std::string> describe_data(Experiment const& experiment) {
  auto const& data = experiment.data();
  auto lines = data.lengths;
  if (auto const& classes = experiment.model().classes; !classes.empty()) {
    lines.push_back(fmt::format("classes, from 0: {}.", listing(classes, "and")));
  }
  return lines;
}

std::vector<std::string> describe_data_quickly(Experiment const& experiment) {
  try {
    std::int64_t bytes = 0;
    for (auto const& named : {experiment.spec().data.train, experiment.spec().data.valid}) {
      auto files = files_named_by(named);
      for (auto const& entry : named.kind() == Value::Kind::map ? named.entries() : Value::Map()) {
        if (entry.second.kind() == Value::Kind::text) files.emplace_back(entry.second.text());
      }
      for (auto const& file : files) bytes += unpacked_size(file, quickly_read_bytes - bytes);
    }
    if (bytes > quickly_read_bytes) {
      return {fmt::format("data: not read, being over {}. `keel preview` gives its lengths.",
                          format_bytes(quickly_read_bytes))};
    }
    auto lines = describe_data(experiment);
    lines.insert(lines.end(), experiment.data().notes.begin(), experiment.data().notes.end());
    return lines;
  } catch (InputError const& error) {
    return {fmt::format("data: not read: {}", error.what())};
  }
}

void check_labels(Experiment const& experiment, bool training, World const& world) {
  auto const& spec = experiment.spec();
  auto const& data = experiment.data();
  for (auto const& line : describe_data(experiment)) inform(world, line);
  for (auto const& warning : data.warnings) warn(world, warning);
  ModelInputs const inputs(experiment.example_graph());
  world.together([&] {
    if (world.rank() != 0 || inputs.takes_prompts()) return;
    if (training) {
      require_labels(*data.train, examples_in(experiment.steps(), spec.train.batch), inputs,
                     "data.train", spec.data.train);
    }
    if (!data.valid) return;
    auto const batches = spec.output.eval_batches.value_or(data.valid->size());
    require_labels(*data.valid, examples_in(batches, spec.train.batch), inputs, "data.valid",
                   spec.data.valid);
  });
}

}  // namespace keel
