#include "run/experiment/model_source.hpp"

#include <fmt/core.h>

#include <algorithm>

#include "base/differences.hpp"
#include "base/paths.hpp"
#include "base/suggest.hpp"
#include "base/values.hpp"
#include "graph/inheritance.hpp"
#include "graph/model_file.hpp"
#include "spec/json.hpp"
#include "store/adapter_config.hpp"
#include "store/adapter_import.hpp"
#include "store/checkpoint_folder.hpp"
#include "store/hub_cache.hpp"
#include "store/hub_download.hpp"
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

/// The spec's transforms go on top of those that the model was trained with.
void add_transforms(Transforms& transforms, ModelSpec const& spec, Catalog const& catalog) {
  for (auto const& [name, options] : spec.transforms.entries()) {
    auto const& def = catalog.transforms.at(name);
    auto const essence = [&](Value const& all) {
      auto const& free = def.training_options;
      return def.takes_plain_value ? all : without(all, {free.begin(), free.end()});
    };
    auto const& trained = transforms.options[name];
    if (!trained.is_null() && !differences(essence(trained), essence(options)).empty()) {
      throw InputError(spec.from.position(),
                       fmt::format("this model was trained with model.{0} {1}, and cannot take "
                                   "another. Leave model.{0} out, or start from its `keel export`.",
                                   name, to_string(essence(trained))));
    }
    transforms.options = transforms.options.with(name, options);
  }
  if (transforms.empty() || spec.fresh.is_null()) return;
  auto patterns = items_of(transforms.fresh);
  for (auto const& pattern : items_of(spec.fresh)) patterns.push_back(pattern);
  transforms.fresh = Value::list(patterns);
}

/// As runs/typo does, which must not fetch a stranger's model.
bool begins_with_folder(std::string const& name, Position const& where) {
  auto const first = fs::path(name).parent_path();
  std::error_code ignored;
  return !first.empty() && (fs::is_directory(first, ignored) ||
                            fs::is_directory(fs::path(where.file).parent_path() / first, ignored));
}

/// A shipped model's file, or else the folder of one on the Hub, perhaps without its weights.
fs::path named_model(std::string const& name, Position const& where, std::string const& key) {
  std::vector<std::string> names;
  for (auto const& entry : fs::directory_iterator(models_dir())) {
    if (entry.path().extension() == ".yaml") names.push_back(entry.path().stem());
  }
  std::sort(names.begin(), names.end());
  auto const shipped = spelled_as(name, names);
  if (std::binary_search(names.begin(), names.end(), shipped))
    return models_dir() / (shipped + ".yaml");
  bool const has_owner = name.find('/') != std::string::npos;
  auto const unknown = fmt::format("{}'{}' is no file, no folder and none of Keel's models.{}", key,
                                   name, has_owner ? "" : suggest(name, names));
  bool const is_misspelt = name.find_first_of("/-") == std::string::npos &&
                           !did_you_mean(name, names).empty() && !find_in_hub_cache(name);
  if (!is_hub_name(name) || is_misspelt) throw InputError(where, unknown);
  if (begins_with_folder(name, where) && !find_in_hub_cache(name)) {
    throw InputError(
        where,
        fmt::format("{} If it is a model on the Hub, run `hf download {} config.json` first.",
                    unknown, name));
  }
  try {
    return download_settings(name);
  } catch (InputError const& error) {
    throw InputError(where, fmt::format("{}\n{}", unknown, error.what()));
  }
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
      model.base.is_direct = false;
      return model;
    } catch (Unreadable const&) {
      throw;
    } catch (InputError const&) {
      if (i + 1 == candidates.size()) throw;
    }
  }
}

/// Of an adapter, it gives only the folder.
ModelSource open_origin(Value const& from, std::string const& key = "model.from") {
  bool const is_path = from.text().starts_with('/');
  auto const path =
      is_path ? fs::path(from.text()) : named_model(from.text(), from.position(), key + ": ");
  std::error_code error;
  if (!fs::exists(path, error)) {
    throw InputError(from.position(), fmt::format("{}: {} does not exist.", key, path.string()));
  }
  if (path.extension() == ".safetensors" || matches("*config.json", path.filename().string())) {
    throw InputError(from.position(), fmt::format("{} takes the whole folder: {}", key,
                                                  path.parent_path().string()));
  }
  if (is_adapter_folder(path)) {
    if (!is_path) download_weights(from.text(), path);
    return {.adapter = path};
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
          .classes = classes_in(hub.files),
          .base = {.folder = path, .is_direct = true},
          .hub_name = is_path ? "" : from.text()};
}

/// PEFT notes a folder as it was typed, perhaps on another machine.
Value stated_base(fs::path const& adapter, AdapterConfig const& config) {
  auto const& stated = config["base_model_name_or_path"];
  auto const name = stated.is_null() ? "" : stated.text();
  for (auto const& place : {fs::path(name), adapter.parent_path() / name}) {
    if (!name.empty() && is_hub_folder(place))
      return fs::absolute(place).lexically_normal().string();
  }
  if (is_hub_name(name)) return stated;
  throw InputError(
      {adapter / "adapter_config.json"},
      fmt::format("{}. Give the base in model.base, or in \"base_model_name_or_path\".",
                  name.empty() ? "names no base" : "its base " + name + " is not here"));
}

ModelSource open_adapter(fs::path const& adapter, Value const& given_base, Catalog const& catalog) {
  AdapterConfig const config(adapter);
  auto const base = given_base.is_null() ? stated_base(adapter, config) : given_base;
  auto model = open_origin(base, given_base.is_null() ? "the adapter's base" : "model.base");
  if (!model.hub) {
    throw InputError(base.position(),
                     fmt::format("an adapter's base is a model in Transformers' format, and {} is "
                                 "none. Of a run, give its `keel export`.",
                                 base.text()));
  }
  auto const& revision = config["revision"];
  if (given_base.is_null() && !model.hub_name.empty() && !revision.is_null() &&
      revision != "main" && !model.folder.filename().string().starts_with(revision.text())) {
    throw InputError(revision.position(),
                     fmt::format("this adapter is for revision {0} of {1}, which is not the one at "
                                 "hand. Run `hf download {1} --revision {0}`, and give its folder "
                                 "in model.base.",
                                 revision.text(), model.hub_name));
  }
  auto const adapted = adapted_model(adapter, *model.hub, catalog);
  model.adapter = adapter;
  model.with = adapted.with;
  model.transforms = adapted.transforms;
  if (auto const classes = read_json_if_any(adapter / "classes.json"); !classes.is_null()) {
    model.classes.clear();
    for (auto const& name : classes.items()) model.classes.push_back(name.text());
  }
  if (fs::exists(adapter / "tokenizer.json")) model.folder = adapter;
  if (auto const* name = "generation_config.json"; fs::exists(adapter / name))
    model.hub_files[name] = pretty_json(read_json(adapter / name)) + "\n";
  return model;
}

/// The config of its folder, or the one that the export of its run would have.
Value own_config(ModelSource const& model, HubMapping const& mapping) {
  auto const file = model.hub_files.find("config.json");
  auto config =
      file == model.hub_files.end() ? Value::map({}) : parse_json(file->second, file->first);
  if (model.stored_length.is_null()) return config;
  return mapping.write_config(model.stored_with, model.stored_length.integer(), config);
}

/// A fault in the weights is reported when they are opened.
BaseModel base_with_dtype(ModelSource const& model) {
  auto base = model.base;
  try {
    if (model.hub) base.dtype = stored_dtype(with_weights(model));
  } catch (InputError const&) {
    return base;
  }
  return base;
}

}  // namespace

fs::path find_model(std::string const& name) {
  auto path = named_model(name, {}, "");
  if (!fs::is_directory(path)) return path;
  if (!is_adapter_folder(path))
    open_hub_folder(path);  // refuses a family that Keel lacks before its weights come
  download_weights(name, path);
  return path;
}

HubFolder const& with_weights(ModelSource const& model) {
  if (!model.hub) throw std::logic_error("the model is no Hugging Face folder");
  if (!model.hub_name.empty()) download_weights(model.hub_name, model.hub->path);
  return *model.hub;
}

void set_parameters(ModelSource& model, Value const& with) {
  model.stored_with = model.with;
  model.with = overlay(model.with, with);
  if (model.folder.empty() || model.with == model.stored_with) return;
  if (model.definition["huggingface"].is_null()) return;
  HubMapping const mapping(model.definition);
  try {
    model.with = mapping.with_woken(model.stored_with, model.with, own_config(model, mapping));
  } catch (InputError const&) {
    return;  // no config can say this; if the model cannot either, building it tells why
  }
}

ModelSource open_model(ModelSpec const& spec, Catalog const& catalog) {
  auto model = open_origin(spec.from);
  if (!model.adapter.empty()) {
    model = open_adapter(model.adapter, spec.base, catalog);
  } else if (!spec.base.is_null()) {
    throw InputError(spec.base.position(),
                     "model.base is the base of an adapter, but model.from is none. Remove it.");
  }
  auto const& vocab = spec.with["vocab"];
  if (!model.folder.empty() && !vocab.is_null()) {
    auto const stored = model_parameters(model.definition, model.with)["vocab"];
    auto const wanted = model_parameters(model.definition, overlay(model.with, spec.with))["vocab"];
    if (is_number(stored) && is_number(wanted) && wanted.number() > stored.number())
      model.stored_vocab = stored;
  }
  set_parameters(model, spec.with);
  add_transforms(model.transforms, spec, catalog);
  return model;
}

ModelSource saved_model(Checkpoint const& checkpoint) {
  auto const record = checkpoint.record(checkpoint_files::model);
  ModelSource model{.definition = with_later_entries(record["definition"]),
                    .with = record["with"],
                    .transforms = {.fresh = record["trained_beside_lora"]},
                    .run = checkpoint.folder(),
                    .folder = checkpoint.folder(),
                    .stored_length = checkpoint.record(checkpoint_files::spec)["data"]["seq_len"],
                    .base = base_of(checkpoint)};
  // Earlier releases had one transform, and no list of them.
  for (auto const& name : items_of(has_key(record, "transforms") ? record["transforms"] : "lora")) {
    if (auto const& options = record[name.text()]; !options.is_null())
      model.transforms.options = model.transforms.options.with(name.text(), options);
  }
  for (auto const& name : items_of(record["hub_files"])) {
    model.hub_files[name.text()] = checkpoint.file(name.text());
  }
  if (!has_key(record, "classes")) model.classes = classes_in(model.hub_files);
  for (auto const& name : items_of(record["classes"])) model.classes.push_back(name.text());
  return model;
}

std::string model_record(ModelSource const& model) {
  auto const texts = [](std::vector<std::string> const& all) {
    return Value::list({all.begin(), all.end()});
  };
  auto const& transforms = model.transforms.options;
  return pretty_json(transforms.with("transforms", texts(keys_of(transforms.entries())))
                         .with("trained_beside_lora", model.transforms.fresh)
                         .with("with", model.with)
                         .with("hub_files", texts(keys_of(model.hub_files)))
                         .with("classes", texts(model.classes))
                         .with("base", base_record(base_with_dtype(model)))
                         .with("definition", model.definition)) +
         "\n";
}

Graph build_model(ModelSource const& model, std::int64_t batch, std::optional<std::int64_t> seq,
                  DType precision, Catalog const& catalog) {
  return transformed(build_graph(model.definition, {model.with, batch, seq, precision}, catalog),
                     model.transforms, model.definition, catalog);
}

}  // namespace keel
