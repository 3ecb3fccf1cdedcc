#include "store/hub_export.hpp"

#include <fmt/core.h>

#include <algorithm>
#include <map>
#include <set>

#include "base/differences.hpp"
#include "base/values.hpp"
#include "graph/inheritance.hpp"
#include "graph/model_file.hpp"
#include "graph/same_model.hpp"
#include "spec/json.hpp"
#include "store/adapter_base.hpp"
#include "store/elements.hpp"
#include "store/export_folder.hpp"
#include "store/hub_mapping.hpp"
#include "store/other_towers.hpp"
#include "store/peft_adapter.hpp"
#include "store/stored_runs.hpp"
#include "store/tensor_files.hpp"

namespace keel {
namespace {

namespace fs = std::filesystem;

/// Transformers notes in its settings where it found them.
Value without_paths(Value const& settings) {
  auto entries = settings.entries();
  std::erase_if(entries, [](auto const& entry) {
    return entry.second.kind() == Value::Kind::text &&
           matches_any(Value::list({"*_path", "*_file", "*_dir"}), entry.first);
  });
  return Value::map(entries);
}

std::string outermost_module(std::string const& tensor) {
  return tensor.substr(0, tensor.find('.'));
}

Value text_or_null(std::string const& text) { return text.empty() ? Value() : Value(text); }

Value stored_json(FileSet const& files, char const* name) {
  return files.contains(name) ? parse_json(files.at(name), name) : Value();
}

Value with_classes(Value const& config, std::vector<std::string> const& classes) {
  if (config["num_labels"].is_null()) return config;
  if (config["num_labels"].integer() != std::ssize(classes))
    return without(config, {"id2label", "label2id"});
  Value::Map names;
  Value::Map ids;
  for (auto const& name : classes) {
    ids.emplace_back(name, std::ssize(names));
    names.emplace_back(std::to_string(names.size()), name);
  }
  return config.with("id2label", Value::map(names)).with("label2id", Value::map(ids));
}

/// What a model file says of stored tensors, as opposed to config.json.
Value tensor_rules(Value const& definition) {
  return without(definition["huggingface"], {"keys", "let", "read", "dormant", "write", "refuse"});
}

class Exporter {
 public:
  Exporter(TrainedModel const& model, Catalog const& catalog, ExportSettings const& settings)
      : model_(model),
        catalog_(catalog),
        settings_(settings),
        mapping_(model.definition),
        graph_(build_graph(model.definition, {model.with, 1, model.seq}, catalog)),
        complete_(build_graph(model.definition, {mapping_.completed(model.with), 1, model.seq},
                              catalog)) {
    for (auto const& parameter : graph_.parameters)
      trained_.insert(graph_.tensors[parameter.tensor].name);
  }

  void write_model(fs::path const& folder) const {
    auto const weights = merged_weights(model_, graph_, catalog_);
    auto tensors = outgoing(complete_, true);
    for (auto& tensor : tensors) keep_in_fp32_if_asked(tensor, *weights);
    std::ranges::move(other_towers(model_, settings_.dtype), std::back_inserter(tensors));
    // The widest first, so that each tensor is aligned in its file.
    std::ranges::stable_sort(tensors, std::greater(), [&](Outgoing const& tensor) {
      return size_of(tensor.stored_as(settings_.dtype));
    });
    auto const written = with_pad_token(config());
    if (mapping_.tower().exists() && items_of(written["architectures"]).empty()) {
      throw InputError(fmt::format("Transformers' {} has no such head. Export with --text-only.",
                                   mapping_.model_type()));
    }
    write_json(folder / "config.json", written);
    for (auto const* name : processor_files) {
      if (model_.hub_files.contains(name))
        write_whole_file(folder / name, model_.hub_files.at(name));
    }
    if (!is_shipped()) write_json(folder / own_model_file, own_model());
    write_weights(folder, tensors, *weights, settings_);
  }

  /// `generate` has to stop at every token that the model learnt to end with.
  void write_generation_config(fs::path const& folder) const {
    auto const* const name = "generation_config.json";
    auto settings = stored_json(model_.hub_files, name);
    bool const is_stored = !settings.is_null();
    auto const whole = config();
    for (auto const& model_config : {mapping_.tower().own_config(whole), whole}) {
      for (auto const* key : {"bos_token_id", "eos_token_id", "pad_token_id"}) {
        if (!is_stored && !model_config[key].is_null())
          settings = settings.with(key, model_config[key]);
      }
    }
    auto ends = items_of(settings["eos_token_id"]);
    auto const known = ends.size();
    for (auto const id : graph_.task->causal ? model_.ends : Tokens()) {
      if (std::find(ends.begin(), ends.end(), Value(id)) == ends.end()) ends.emplace_back(id);
    }
    if (ends.size() > known) {
      // Transformers would otherwise rebuild these settings from config.json.
      write_json(folder / name,
                 without(settings, {"_from_model_config"}).with("eos_token_id", Value::list(ends)));
    } else if (is_stored) {
      write_whole_file(folder / name, model_.hub_files.at(name));
    }
  }

  void write_tokenizer(fs::path const& folder) const {
    if (!model_.tokenizer) return;
    write_tokenizer_files(folder, model_.tokenizer->files_for_transformers(mapping_.model_type()));
  }

  void write_adapter(fs::path const& folder) const {
    auto const graph = lora_graph(model_, graph_, catalog_);
    PeftAdapter const adapter(mapping_, graph, lora_of(model_, catalog_), *model_.weights);
    std::set<std::string> saved;
    std::vector<Outgoing> tied;
    for (auto const& parameter : graph.parameters) {
      auto const& name = graph.tensors[parameter.tensor].name;
      if (!parameter.transform.empty()) continue;
      auto const loaded = mapping_.loaded_name(name);
      if (parameter.frozen && !is_thawed(model_, name) && !is_in_classifier(loaded)) continue;
      if (parameter.experts > 0) {
        throw InputError(fmt::format(
            "{} was trained, and PEFT cannot hold whole experts. Export without --adapter.", name));
      }
      saved.insert(saved_module(loaded));
      // PEFT unties the copy that it saves, so each user of a tied weight needs its own.
      for (auto const& copy :
           is_tied(parameter) ? mapping_.copies(name) : std::vector<std::string>()) {
        auto const shape = mapping_.stored_shape(graph_, parameter);
        saved.insert(module_of(copy));
        tied.push_back({copy, shape, {{0, {name, 0, elements(shape)}}}});
      }
    }
    // PEFT replaces whole modules, so a trained bias takes its frozen weight along.
    auto tensors = outgoing(graph_, false);
    for (auto& tensor : tensors)
      tensor.name = mapping_.loaded_name(tensor.sources.begin()->second.parameter);
    std::erase_if(tensors, [&](Outgoing const& tensor) {
      return !saved.contains(saved_module(tensor.name));
    });
    std::set<std::string> carried;
    for (auto const& tensor : tensors) {
      for (auto const& source : tensor.sources) carried.insert(source.second.parameter);
    }
    check_adapter_base(model_, graph_, carried, catalog_);
    write_classes(folder, model_.classes);
    tensors.insert(tensors.end(), tied.begin(), tied.end());
    for (auto const& name : adapter.names()) {
      auto const shape = adapter.shape(name).value_or(Shape());
      tensors.push_back({name, shape, {{0, {name, 0, elements(shape)}}}});
    }
    for (auto const& module : saved) {
      if (!adapter.adapts(module)) continue;
      throw InputError(fmt::format(
          "{} is both trained in full and a target of LoRA, which PEFT cannot hold. Export "
          "without --adapter.",
          module));
    }
    for (auto& tensor : tensors) {
      tensor.name = "base_model.model." + tensor.name;
      keep_in_fp32_if_asked(tensor, adapter);
    }
    std::stable_partition(tensors.begin(), tensors.end(),
                          [](Outgoing const& one) { return one.copy.has_value(); });
    write_tensors(folder / "adapter_model.safetensors", tensors, adapter, settings_.dtype);
    write_json(folder / "adapter_config.json",
               adapter.described_in(Value::map(
                   {{"peft_type", "LORA"},
                    {"task_type", text_or_null(graph_.task->peft_task)},
                    {"base_model_name_or_path", text_or_null(model_.base.name)},
                    {"revision", text_or_null(model_.base.revision)},
                    {"bias", "none"},
                    {"inference_mode", true},
                    {"modules_to_save",
                     saved.empty() ? Value() : Value::list({saved.begin(), saved.end()})}})));
  }

 private:
  void keep_in_fp32_if_asked(Outgoing& tensor, TensorSource const& weights) const {
    auto const name = tensor.sources.begin()->second.parameter;
    if (name.empty() || !mapping_.is_kept_in_fp32(name)) return;
    if (tensor.transposed || tensor.sources.size() > 1 ||
        elements(tensor.shape) != elements(weights.shape(name).value_or(Shape()))) {
      throw InputError(
          fmt::format("`kept_in_fp32` names {}, which is not stored whole and as it is.", name));
    }
    auto const write = [&weights, name, stored = tensor.name](SafetensorsWriter& writer) {
      auto values = read_whole(weights, name);
      require_finite(stored, values, DType::f32);
      writer.append(values, DType::f32);
    };
    tensor.sources.clear();
    tensor.copy = Copied{DType::f32, write};
  }

  bool is_tied(Parameter const& parameter) const {
    return std::count_if(graph_.nodes.begin(), graph_.nodes.end(), [&](Node const& node) {
             return std::count(node.inputs.begin(), node.inputs.end(), parameter.tensor) > 0;
           }) > 1;
  }

  /// PEFT takes a classifier's head from the adapter, trained or not. It knows the head's modules
  /// by how their names end.
  bool is_in_classifier(std::string const& stored) const {
    return !graph_.task->head.empty() && outermost_module(stored).ends_with("classifier");
  }

  std::string saved_module(std::string const& stored) const {
    return is_in_classifier(stored) ? outermost_module(stored) : module_of(stored);
  }

  /// The stored tensors of all parameters, and if asked the `repeated` ones' repeats.
  std::vector<Outgoing> outgoing(Graph const& graph, bool with_repeats) const {
    std::vector<Outgoing> tensors;
    std::map<std::string, std::size_t> places;
    for (auto const& parameter : graph.parameters) {
      auto const& name = graph.tensors[parameter.tensor].name;
      for (auto& run : stored_runs(mapping_, graph, parameter)) {
        if (!with_repeats || !mapping_.is_repeated(name)) run.names.resize(1);
        for (auto const& stored : run.names) {
          auto const [place, is_new] = places.emplace(stored, tensors.size());
          if (is_new) tensors.push_back({stored, run.shape, {}, run.transposed});
          Source const source{trained_.contains(name) ? name : "", run.first, run.count};
          if (tensors[place->second].sources.emplace(run.first_stored, source).second) continue;
          throw InputError(fmt::format(
              "the model file stores {} as {}, which is another parameter's name.", name, stored));
        }
      }
    }
    return tensors;
  }

  Value config() const {
    auto const& files = model_.hub_files;
    auto original = files.contains("config.json") ? without_paths(stored_json(files, "config.json"))
                                                  : Value::map({});
    for (std::string const role : {"bos", "eos"}) {
      if (files.contains("config.json")) break;
      auto const id = model_.tokenizer ? model_.tokenizer->special(role) : std::nullopt;
      original = original.with(role + "_token_id", id ? Value(*id) : Value());
    }
    auto const* const dtype = settings_.dtype == DType::f32    ? "float32"
                              : settings_.dtype == DType::bf16 ? "bfloat16"
                                                               : "float16";
    auto const written =
        with_classes(mapping_.write_config(model_.with, model_.seq, original), model_.classes);
    // Transformers 4 knows only the second spelling.
    return mapping_.tower().with_everywhere(written, "dtype", dtype).with("torch_dtype", dtype);
  }

  Value with_pad_token(Value const& config) const {
    if (!graph_.task->exports_pad_token || !model_.tokenizer) return config;
    for (auto const* role : {"pad", "eos"}) {
      if (auto const id = model_.tokenizer->special(role))
        return mapping_.tower().with_everywhere(config, "pad_token_id", *id);
    }
    return config;
  }

  /// Whether a model file makes this very model of the export's config.json.
  bool is_read_back_by(Value const& definition) const {
    auto const with = HubMapping(definition).read_config(config());
    return same_model(complete_, build_graph(definition, {with, 1, model_.seq}, catalog_));
  }

  /// A run keeps the model file of its day, whose text the shipped one may no longer have.
  bool is_shipped() const {
    auto const file = shipped_model_for(mapping_.model_type());
    if (!file) return false;
    auto const shipped = read_model_file(*file);
    if (shipped == model_.definition) {
      mapping_.check_expressible(mapping_.completed(model_.with));
      return true;
    }
    try {
      return tensor_rules(shipped) == tensor_rules(model_.definition) && is_read_back_by(shipped);
    } catch (InputError const&) {
      return false;
    }
  }

  /// The model file with this run's parameters as its defaults, since config.json may lack some.
  Value own_model() const {
    auto const with = mapping_.completed(model_.with);
    auto definition = with_parameter_defaults(model_.definition, with);
    if (is_read_back_by(definition)) return definition;
    auto const changes =
        differences(model_parameters(model_.definition, with),
                    model_parameters(definition, HubMapping(definition).read_config(config())));
    throw InputError(
        "the model file's `huggingface:` section would read the export as another model:" +
        describe(changes, "in the run", "from config.json"));
  }

  TrainedModel const& model_;
  Catalog const& catalog_;
  ExportSettings const& settings_;
  HubMapping mapping_;
  Graph graph_;     // without transforms
  Graph complete_;  // with what the export fills with zeros
  std::set<std::string> trained_;
};

}  // namespace

bool is_thawed(TrainedModel const& model, std::string const& parameter) {
  bool thawed = false;
  for (auto const& group : items_of(model.groups)) {
    if (!group["frozen"].is_null() && matches_any(group["match"], parameter))
      thawed = !group["frozen"].boolean();
  }
  return thawed;
}

void write_tokenizer_files(fs::path const& folder, FileSet const& files) {
  for (auto const& [name, contents] : files) {
    auto const settings = name == "tokenizer_config.json" ? parse_json(contents, name) : Value();
    if (settings.is_null() || settings == without_paths(settings)) {
      write_whole_file(folder / name, contents);
    } else {
      write_json(folder / name, without_paths(settings));
    }
  }
}

void write_classes(fs::path const& folder, std::vector<std::string> const& classes) {
  if (!classes.empty())
    write_json(folder / "classes.json", Value::list({classes.begin(), classes.end()}));
}

void export_hub_folder(TrainedModel const& model, Catalog const& catalog,
                       ExportSettings const& settings, fs::path const& out) {
  if (settings.adapter && !has_lora(model)) {
    throw InputError("--adapter exports LoRA's matrices, but this run had no model.lora.");
  }
  if (model.definition["huggingface"].is_null()) {
    throw InputError(
        "the model file has no `huggingface:` section, so Keel does not know how Transformers "
        "names "
        "its settings and tensors. Export with --plain for Keel's own names.");
  }
  Exporter const exporter(model, catalog, settings);
  ExportFolder staged(out);
  if (settings.adapter) {
    exporter.write_adapter(staged.path());
  } else {
    exporter.write_model(staged.path());
  }
  exporter.write_generation_config(staged.path());
  exporter.write_tokenizer(staged.path());
  staged.commit();
}

}  // namespace keel
