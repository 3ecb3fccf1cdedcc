#include "run/experiment/model_source.hpp"

#include <fmt/core.h>

#include <algorithm>
#include <set>

#include "base/paths.hpp"
#include "base/suggest.hpp"
#include "base/values.hpp"
#include "graph/inheritance.hpp"
#include "graph/lora.hpp"
#include "graph/model_file.hpp"
#include "run/engine/checkpointing.hpp"
#include "spec/json.hpp"
#include "store/checkpoint_folder.hpp"
#include "store/fresh.hpp"
#include "store/hub_cache.hpp"
#include "store/hub_mapping.hpp"

namespace keel {
namespace {

namespace fs = std::filesystem;

Value overlay(Value const& below, Value const& above) {
  auto result = below.is_null() ? Value::map({}) : below;
  for (auto const& [key, value] : above.entries()) {
    // An override that unsets a key leaves a null, which must not hide the folder's value.
    if (!value.is_null() || below[key].is_null()) result = result.with(key, value);
  }
  return above.is_null() ? result : result.at(above.position(), above.key_position());
}

/// What trained adapters depend on for their meaning.
Value adapters_record(LoraSpec const& lora) {
  return Value::map({{"rank", lora.rank}, {"alpha", lora.alpha}, {"targets", lora.targets}});
}

/// Records are compared whole, and older ones have no dropout.
Value lora_record(std::optional<LoraSpec> const& lora) {
  if (!lora) return {};
  auto const record = adapters_record(*lora);
  return lora->dropout > 0 ? record.with("dropout", lora->dropout) : record;
}

/// A shipped model's file, or else a folder in the user's Hub cache.
fs::path named_model(Value const& name) {
  std::vector<std::string> names;
  for (auto const& entry : fs::directory_iterator(models_dir())) {
    if (entry.path().extension() == ".yaml") names.push_back(entry.path().stem());
  }
  std::sort(names.begin(), names.end());
  auto const shipped = spelled_as(name.text(), names);
  if (std::binary_search(names.begin(), names.end(), shipped))
    return models_dir() / (shipped + ".yaml");
  if (auto const cached = find_in_hub_cache(name.text())) return *cached;
  bool const has_owner = name.text().find('/') != std::string::npos;
  throw InputError(
      name.position(),
      fmt::format("model.from: '{0}' is no file, no folder and none of Keel's models.{1} Keel "
                  "downloads nothing, and {2} does not hold it: for a model on the Hub, run "
                  "`hf download {0}` first.",
                  name.text(), has_owner ? "" : suggest(name.text(), names),
                  hub_cache_dir().string()));
}

/// Reads no shard, so that planning stays quick. They are checked when the weights are opened.
ModelSource open_run(fs::path const& folder) {
  auto const candidates = checkpoints_in(folder);
  for (std::size_t i = 0;; ++i) {
    try {
      Checkpoint const checkpoint(candidates[i]);
      auto model = saved_model(checkpoint);
      if (checkpoint.has_file("tokenizer.json")) checkpoint.file("tokenizer.json");
      model.run = folder;
      return model;
    } catch (Unreadable const&) {
      throw;
    } catch (InputError const&) {
      if (i + 1 == candidates.size()) throw;
    }
  }
}

ModelSource open_origin(Value const& from) {
  auto const path = from.text().starts_with('/') ? fs::path(from.text()) : named_model(from);
  std::error_code error;
  if (!fs::exists(path, error)) {
    throw InputError(from.position(), fmt::format("model.from: {} does not exist.", path.string()));
  }
  if (path.extension() == ".safetensors" || path.filename() == "config.json") {
    throw InputError(from.position(), fmt::format("model.from takes the whole folder: {}",
                                                  path.parent_path().string()));
  }
  if (fs::exists(path / "adapter_config.json", error) && !is_hub_folder(path)) {
    throw InputError(
        from.position(),
        fmt::format("{} holds only an adapter. Use its run folder, or an export without --adapter.",
                    path.string()));
  }
  if (!fs::is_directory(path)) return {.definition = read_model_file(path)};
  if (!checkpoints_in(path).empty()) return open_run(path);
  if (!is_hub_folder(path)) {
    throw InputError(from.position(),
                     fmt::format("{} has neither a checkpoint, as a run folder does, nor a "
                                 "config.json, as a Hugging Face folder does",
                                 path.string()));
  }
  auto const hub = open_hub_folder(path);
  return {.definition = read_model_file(hub.model_file),
          .with = hub.with,
          .hub_files = hub.files,
          .hub = hub,
          .folder = path,
          .classes = classes_in(hub.files)};
}

/// Whether the model file says that a parameter may go unused, like the head of another task.
bool is_optional(Value const& definition, std::string const& parameter) {
  if (definition["huggingface"].is_null()) return false;
  HubMapping const mapping(definition);
  return mapping.is_optional(mapping.stored_names(parameter).front());
}

/// A checkpoint's weights, but for those that are to be fresh.
class ChosenWeights : public TensorSource {
 public:
  ChosenWeights(std::unique_ptr<Checkpoint> checkpoint, ModelSource const& model,
                Graph const& graph, Value const& fresh)
      : checkpoint_(std::move(checkpoint)) {
    auto unused = saved_parameters(checkpoint_->manifest());
    check_fresh(fresh, graph, unused);
    bool const new_lora = model.lora && !saved_model(*checkpoint_).lora;
    for (auto const& parameter : graph.parameters) {
      auto const& tensor = graph.tensors[parameter.tensor];
      std::erase(unused, tensor.name);
      if (matches_any(fresh, tensor.name)) continue;
      auto const saved = checkpoint_->shape(tensor.name);
      if (!saved && new_lora && lora_target(tensor.name)) continue;
      if (saved != tensor.type.shape) {
        throw InputError(
            {checkpoint_->folder()},
            fmt::format("the model needs {} of shape {}, but the checkpoint has {}. To initialise "
                        "it instead, list it in model.fresh.",
                        tensor.name, to_string(tensor.type.shape),
                        saved ? to_string(*saved) : "none"));
      }
      names_.insert(tensor.name);
    }
    for (auto const& name : unused) {
      if (!is_optional(model.definition, name))
        check_left_out(fresh, name, {checkpoint_->folder()});
    }
  }

  std::optional<Shape> shape(std::string const& name) const override {
    return names_.contains(name) ? checkpoint_->shape(name) : std::nullopt;
  }

  void read(std::string const& name, std::int64_t first, std::span<float> to) const override {
    checkpoint_->read(name, first, to);
  }

 private:
  std::unique_ptr<Checkpoint> checkpoint_;
  std::set<std::string> names_;
};

}  // namespace

ModelSource open_model(ModelSpec const& spec) {
  auto model = open_origin(spec.from);
  auto const& vocab = spec.with["vocab"];
  if (!model.folder.empty() && !vocab.is_null()) {
    auto const stored = model_parameters(model.definition, model.with)["vocab"];
    auto const wanted = model_parameters(model.definition, overlay(model.with, spec.with))["vocab"];
    if (is_number(stored) && is_number(wanted) && wanted.number() > stored.number())
      model.stored_vocab = stored;
  }
  model.with = overlay(model.with, spec.with);
  if (model.lora && spec.lora && !(adapters_record(*model.lora) == adapters_record(*spec.lora))) {
    throw InputError(
        spec.from.position(),
        fmt::format("this run was trained with model.lora {}, and cannot take another. "
                    "Leave model.lora out, or start from its `keel export`.",
                    to_string(adapters_record(*model.lora))));
  }
  if (spec.lora) model.lora = spec.lora;
  if (model.lora && !spec.fresh.is_null()) {
    auto patterns = items_of(model.trained_beside_lora);
    for (auto const& pattern : items_of(spec.fresh)) patterns.push_back(pattern);
    model.trained_beside_lora = Value::list(patterns);
  }
  return model;
}

ModelSource saved_model(Checkpoint const& checkpoint) {
  auto const record = checkpoint.record(checkpoint_files::model);
  ModelSource model{.definition = record["definition"],
                    .with = record["with"],
                    .trained_beside_lora = record["trained_beside_lora"],
                    .run = checkpoint.folder(),
                    .folder = checkpoint.folder()};
  if (auto const& lora = record["lora"]; !lora.is_null()) {
    model.lora = {lora["rank"].integer(), lora["alpha"].number(), lora["targets"]};
    if (!lora["dropout"].is_null()) model.lora->dropout = lora["dropout"].number();
  }
  for (auto const& name : items_of(record["hub_files"])) {
    model.hub_files[name.text()] = checkpoint.file(name.text());
  }
  if (!has_key(record, "classes")) model.classes = classes_in(model.hub_files);
  for (auto const& name : items_of(record["classes"])) model.classes.push_back(name.text());
  return model;
}

std::string model_record(ModelSource const& model) {
  Value::List hub_files;
  for (auto const& file : model.hub_files) hub_files.emplace_back(file.first);
  return pretty_json(
             Value::map({{"with", model.with},
                         {"lora", lora_record(model.lora)},
                         {"trained_beside_lora", model.trained_beside_lora},
                         {"hub_files", Value::list(hub_files)},
                         {"classes", Value::list({model.classes.begin(), model.classes.end()})},
                         {"definition", model.definition}})) +
         "\n";
}

Graph build_model(ModelSource const& model, std::int64_t batch, std::optional<std::int64_t> seq,
                  DType precision, Catalog const& catalog) {
  auto graph = build_graph(model.definition, {model.with, batch, seq, precision}, catalog);
  if (model.lora) return add_lora(graph, *model.lora, model.trained_beside_lora, catalog);
  return graph;
}

std::unique_ptr<TensorSource> open_weights(ModelSource const& model, Graph const& graph,
                                           Value const& fresh, World const& world) {
  if (!model.hub && model.run.empty()) check_fresh(fresh, graph);
  std::unique_ptr<TensorSource> weights;
  if (model.hub) world.together([&] { weights = open_hub_weights(*model.hub, graph, fresh); });
  if (model.run.empty()) return weights;
  auto checkpoint = newest_sound_checkpoint(model.run, world);
  if (!checkpoint) throw InputError({model.run}, "its checkpoints have gone");
  return std::make_unique<ChosenWeights>(std::move(checkpoint), model, graph, fresh);
}

}  // namespace keel
