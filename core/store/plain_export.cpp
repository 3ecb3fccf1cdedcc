#include "graph/model_file.hpp"
#include "store/export_folder.hpp"
#include "store/hub_mapping.hpp"
#include "store/tensor_files.hpp"

namespace keel {

Value with_parameter_defaults(Value definition, Value const& with) {
  for (auto const& [name, value] : with.entries()) {
    if (!value.is_null())
      definition = definition.with("with", definition["with"].with(name, value));
  }
  return definition;
}

void export_plain(TrainedModel const& model, Catalog const& catalog, ExportSettings const& settings,
                  std::filesystem::path const& out) {
  auto const graph = build_graph(model.definition, {model.with, 1, model.seq}, catalog);
  auto const weights = merged_weights(model, graph, catalog);
  std::vector<Outgoing> tensors;
  for (auto const& parameter : graph.parameters) {
    auto const& [name, type] = graph.tensors[parameter.tensor];
    tensors.push_back({name, type.shape, {{0, {name, 0, elements(type.shape)}}}});
  }
  ExportFolder folder(out);
  write_weights(folder.path(), tensors, *weights, settings);
  write_json(folder.path() / own_model_file, with_parameter_defaults(model.definition, model.with));
  write_classes(folder.path(), model.classes);
  if (model.tokenizer && graph.task->read)
    write_tokenizer_files(folder.path(), model.tokenizer->files());
  folder.commit();
}

}  // namespace keel
