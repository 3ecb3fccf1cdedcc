#include "run/experiment/stored_encodings.hpp"

#include "base/values.hpp"
#include "run/experiment/experiment.hpp"
#include "spec/json.hpp"

namespace keel {

std::set<std::string> stored_in_nf4(ModelSource const& model, Graph const& graph) {
  std::set<std::string> names;
  if (model.hub) {
    // No other folder's weights need to be there yet.
    auto const config = parse_json(model.hub->files.at("config.json"), "config.json");
    if (!config["quantization_config"]["bnb_4bit_quant_type"].is_null())
      names = stored_in_nf4(with_weights(model), graph);
  } else if (!model.run.empty()) {
    Checkpoint const checkpoint(model.folder);
    for (auto const& [name, tensor] : checkpoint.manifest().tensors) {
      if (tensor.format.encoding == Encoding::nf4) names.insert(name);
    }
  }
  return names;
}

void keep_in_nf4(Graph& graph, std::set<std::string> const& stored, Spec const& spec) {
  for (auto const& parameter : graph.parameters) {
    auto& [name, type] = graph.tensors[parameter.tensor];
    if (!stored.contains(name)) continue;
    bool frozen = parameter.frozen;
    for (auto const& group : spec.optimizer.groups) {
      if (matches_any(group.match, name)) frozen = group.frozen.value_or(frozen);
    }
    if (frozen || spec.output.dir == no_run_folder) type.encoding = Encoding::nf4;
  }
}

}  // namespace keel
