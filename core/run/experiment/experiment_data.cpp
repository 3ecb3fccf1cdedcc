#include "run/experiment/experiment_data.hpp"

#include <fmt/core.h>

#include <algorithm>

#include "base/suggest.hpp"
#include "base/units.hpp"
#include "base/values.hpp"
#include "data/label_checks.hpp"
#include "data/rows/class_names.hpp"
#include "data/sources/mix.hpp"
#include "graph/model_file.hpp"
#include "run/experiment/experiment.hpp"
#include "run/experiment/first_reading.hpp"
#include "run/experiment/model_source.hpp"
#include "run/messages.hpp"

namespace keel {
namespace {

constexpr std::int64_t byte_values = 256;
constexpr std::uintmax_t quickly_read_bytes = 32 << 20;

/// The product, or at least as many as any epoch has.
std::int64_t examples_in(std::int64_t batches, std::int64_t batch) {
  return std::min(batches, (std::int64_t{1} << 62) / batch) * batch;
}

}  // namespace

void name_classes(ModelSource& model, Spec const& spec) {
  if (model.definition.kind() != Value::Kind::map) return;
  auto const& declared = model.definition["with"];
  bool const has_count = declared.kind() == Value::Kind::map && has_key(declared, "classes");
  auto const any_count = has_count ? model.with.with("classes", 2) : model.with;
  bool const classifies = model_task(model.definition, any_count) == Task::classification;
  bool const recounted = has_count && model.with["classes"].kind() == Value::Kind::integer &&
                         model.with["classes"] != Value(std::ssize(model.classes));
  if (!classifies || recounted) model.classes.clear();
  if (!classifies) return;
  auto const names = class_names_in(spec.data);
  bool const has_new_head = !spec.model.fresh.is_null();
  auto const unknown = std::find_if(names.begin(), names.end(), [&](auto const& name) {
    return std::find(model.classes.begin(), model.classes.end(), name) == model.classes.end();
  });
  if (unknown == names.end() && (!has_new_head || names.size() == model.classes.size())) return;
  if (!model.classes.empty() && !has_new_head) {
    throw InputError(spec.data.train.position(),
                     fmt::format("data.train has the class '{}', but the model's are {}. For a new "
                                 "head, list the old one in model.fresh.",
                                 *unknown, listing(model.classes, "and")));
  }
  model.classes = names;
  if (names.size() == 1) {
    throw InputError(
        spec.data.train.position(),
        fmt::format("every row of data.train has the class '{}'. A classifier needs two.",
                    names[0]));
  }
  if (names.empty() || !has_count) return;
  Value const count(std::ssize(names));
  if (auto const& given = spec.model.with["classes"]; !given.is_null() && given != count) {
    throw InputError(
        given.position(),
        fmt::format("model.with.classes is {}, but data.train has {}: {}. Leave the key out.",
                    describe(given), names.size(), listing(names, "and")));
  }
  model.with = model.with.with("classes", count);
}

std::string text_objection(Experiment const& experiment) {
  auto const& model = experiment.model();
  if (!model.hub || !experiment.spec().data.tokenizer.is_null()) return {};
  if (std::filesystem::exists(model.folder / "tokenizer.json")) return {};
  ModelInputs const inputs(experiment.example_graph());
  int const ids = inputs.find(InputRole::ids);
  if (ids < 0 || inputs.all[ids].limit == byte_values) return {};
  return fmt::format(
      "this is text, but {} has no tokenizer.json, and its model was not trained on bytes. Put its "
      "tokenizer in that folder, or set data.tokenizer: to its file, or to bytes.",
      model.folder.string());
}

Datasets open_experiment_data(Experiment const& experiment) {
  auto const& spec = experiment.spec();
  try {
    return open_datasets(spec.data, experiment.tokenizer(), experiment.example_graph(),
                         spec.train.seed,
                         {experiment.model().classes, text_objection(experiment),
                          spec.resolved["data"]["documents"] == Value(true)});
  } catch (InputError const& refusal) {
    auto as_begun = data_as_first_read(experiment, refusal.what());
    if (!as_begun) throw;
    return std::move(*as_begun);
  }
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
    std::uintmax_t bytes = 0;
    for (auto const& named : {experiment.spec().data.train, experiment.spec().data.valid}) {
      auto files = files_named_by(named);
      for (auto const& entry : named.kind() == Value::Kind::map ? named.entries() : Value::Map()) {
        if (entry.second.kind() == Value::Kind::text) files.emplace_back(entry.second.text());
      }
      for (auto const& file : files) bytes += File::open(file).size();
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
    if (world.rank() != 0) return;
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
