#include "store/adapter_base.hpp"

#include <fmt/core.h>

#include <algorithm>

#include "base/differences.hpp"
#include "graph/model_file.hpp"
#include "graph/same_model.hpp"
#include "spec/json.hpp"
#include "store/elements.hpp"
#include "store/hub_mapping.hpp"

namespace keel {
namespace {

bool predict_alike(TrainedModel const& model, Value const& with, Catalog const& catalog) {
  try {
    return same_predictions(build_graph(model.definition, {with, 1, model.seq}, catalog),
                            build_graph(model.definition, {model.with, 1, model.seq}, catalog));
  } catch (InputError const&) {
    return false;  // the base cannot take the run's length
  }
}

/// PEFT builds the model from its base's config.json, which an adapter cannot change.
void check_config(TrainedModel const& model, FileSet const& files, Catalog const& catalog) {
  if (!files.contains("config.json")) return;
  auto const config = parse_json(files.at("config.json"), "config.json");
  HubMapping const mapping(model.definition);
  std::vector<Difference> changes = {{"model_type", config["model_type"], mapping.model_type()}};
  if (changes[0].before == changes[0].after) {
    auto with = mapping.read_config(config);
    auto const ours = model_parameters(model.definition, model.with);
    for (auto const& [name, value] : ours.entries()) {
      // Whoever loads a classifier's adapter chooses the head.
      if (is_for_training(name) || name == "head" || name == "classes")
        with = with.with(name, value);
    }
    changes = differences(model_parameters(model.definition, with), ours);
    if (changes.empty() || predict_alike(model, with, catalog)) return;
  }
  throw InputError("an adapter cannot carry a change to its base's config:" +
                   describe(changes, "in the base", "in the run") + "\nExport without --adapter.");
}

/// A run holds frozen weights in its own precision, or quantised.
bool is_rounding_of(std::span<float const> base, std::vector<float> const& frozen) {
  constexpr Format formats[] = {DType::f32, DType::bf16, DType::f16, {DType::f32, Encoding::nf4}};
  return std::ranges::any_of(formats, [&](Format format) {
    std::vector<float> rounded(base.begin(), base.end());
    round_to(format, rounded);
    return rounded == frozen;
  });
}

void check_weights(TrainedModel const& model, HubFolder const& folder, Graph const& graph,
                   std::set<std::string> const& carried) {
  auto const refuse = [&](std::string const& why) {
    throw InputError(
        {folder.path},
        fmt::format("{}\nThis base has changed, or the run began from other weights, so an adapter "
                    "on it would be another model. Export without --adapter, or give the weights "
                    "that the run froze with --base.",
                    why));
  };
  std::unique_ptr<TensorSource> base;
  try {
    base = open_hub_weights(folder, graph, Value::list({carried.begin(), carried.end()}));
  } catch (InputError const&) {
    refuse("does not have the tensors of the run's model.");
    return;
  }
  std::vector<float> theirs;
  std::vector<float> ours;
  for (auto const& parameter : graph.parameters) {
    auto const& [name, type] = graph.tensors[parameter.tensor];
    auto const count = base->shape(name) ? elements(type.shape) : 0;
    for (std::int64_t first = 0; first < count; first += transfer_elements) {
      theirs.resize(std::min(transfer_elements, count - first));
      ours.resize(theirs.size());
      base->read(name, first, theirs);
      model.weights->read(name, first, ours);
      if (!is_rounding_of(theirs, ours)) refuse(fmt::format("its {} is not the run's.", name));
    }
  }
}

}  // namespace

void check_adapter_base(TrainedModel const& model, Graph const& graph,
                        std::set<std::string> const& carried, Catalog const& catalog) {
  auto const& folder = model.base.folder;
  check_config(model, folder ? folder->files : model.hub_files, catalog);
  if (folder) check_weights(model, *folder, graph, carried);
}

}  // namespace keel
