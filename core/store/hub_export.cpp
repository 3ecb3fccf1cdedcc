#include "store/hub_export.hpp"

#include <fmt/core.h>

#include <algorithm>
#include <map>
#include <set>

#include "base/differences.hpp"
#include "base/values.hpp"
#include "graph/inheritance.hpp"
#include "graph/lora.hpp"
#include "graph/model_file.hpp"
#include "graph/same_model.hpp"
#include "spec/json.hpp"
#include "store/elements.hpp"
#include "store/export_folder.hpp"
#include "store/hub_mapping.hpp"
#include "store/peft_adapter.hpp"
#include "store/safetensors.hpp"
#include "store/stored_runs.hpp"
#include "store/transposed_reader.hpp"

namespace keel {
namespace {

namespace fs = std::filesystem;

/// "a.b" for "a.b.weight".
std::string module_of(std::string const& tensor) { return tensor.substr(0, tensor.rfind('.')); }

/// Consecutive elements of a parameter.
struct Source {
  std::string parameter;  // empty: zeros
  std::int64_t first = 0;
  std::int64_t count = 0;
};

struct Outgoing {
  std::string name;
  Shape shape;
  std::map<std::int64_t, Source> sources;  // by where they begin in it
  bool transposed = false;
};

/// Weights with LoRA's product added to those that have one.
class MergedWeights : public TensorSource {
 public:
  MergedWeights(TensorSource const& weights, LoraSpec const& lora)
      : weights_(weights), rank_(lora.rank), scale_(lora.alpha / static_cast<double>(lora.rank)) {}

  std::optional<Shape> shape(std::string const& name) const override {
    return weights_.shape(name);
  }

  void read(std::string const& name, std::int64_t first, std::span<float> to) const override {
    weights_.read(name, first, to);
    if (name != loaded_) {
      auto const linear = name.ends_with(".weight") ? module_of(name) : "";
      a_ = whole(linear + ".lora_A.weight");
      b_ = whole(linear + ".lora_B.weight");
      shape_ = weights_.shape(name).value_or(Shape());
      loaded_ = name;
    }
    if (a_.empty()) return;
    auto const inputs = elements(shape_) * rank_ / std::ssize(b_);
    // Each expert has an A of its own.
    auto const rows_for_each_a = std::ssize(b_) * inputs / std::ssize(a_);
    std::vector<double> product;
    while (!to.empty()) {
      auto const row = first / inputs;
      auto const column = first % inputs;
      auto const count = std::min(std::ssize(to), inputs - column);
      auto const* a = &a_[row / rows_for_each_a * rank_ * inputs + column];
      product.assign(count, 0);
      for (std::int64_t k = 0; k < rank_; ++k) {
        double const factor = scale_ * b_[row * rank_ + k];
        for (std::int64_t i = 0; i < count; ++i) product[i] += factor * a[k * inputs + i];
      }
      for (std::int64_t i = 0; i < count; ++i) to[i] = static_cast<float>(to[i] + product[i]);
      first += count;
      to = to.subspan(count);
    }
  }

 private:
  std::vector<float> whole(std::string const& name) const {
    auto const stored = weights_.shape(name);
    if (!stored) return {};
    std::vector<float> values(elements(*stored));
    weights_.read(name, 0, values);
    return values;
  }

  TensorSource const& weights_;
  std::int64_t rank_;
  double scale_;
  mutable std::string loaded_;
  mutable Shape shape_;
  mutable std::vector<float> a_;
  mutable std::vector<float> b_;
};

void write_tensors(fs::path const& file, std::span<Outgoing const> tensors,
                   TensorSource const& weights, DType dtype) {
  std::vector<TensorEntry> entries;
  for (auto const& tensor : tensors) entries.push_back({tensor.name, dtype, tensor.shape});
  SafetensorsWriter writer(file, entries);
  TransposedReader transposer;
  std::vector<float> chunk;
  for (auto const& tensor : tensors) {
    for (auto const& entry : tensor.sources) {
      auto const& source = entry.second;
      for (std::int64_t done = 0; done < source.count; done += chunk_elements) {
        chunk.assign(std::min(chunk_elements, source.count - done), 0);
        if (!source.parameter.empty() && tensor.transposed) {
          transposer.read(weights, source.parameter, tensor.shape[1], tensor.shape[0], done, chunk);
        } else if (!source.parameter.empty()) {
          weights.read(source.parameter, source.first + done, chunk);
        }
        require_finite(tensor.name, chunk, dtype);
        writer.append(chunk, dtype);
      }
    }
  }
  writer.finish();
}

void write_json(fs::path const& file, Value const& value) {
  write_whole_file(file, pretty_json(value) + "\n");
}

/// What a model file says of stored tensors, as opposed to config.json.
Value tensor_rules(Value const& definition) {
  return without(definition["huggingface"], {"keys", "let", "read", "write", "refuse"});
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
    if (model.lora) graph_ = add_lora(graph_, *model.lora, model.trained_beside_lora, catalog);
    for (auto const& parameter : graph_.parameters) {
      auto const& [name, type] = graph_.tensors[parameter.tensor];
      if (model.weights->shape(name) != type.shape) {
        throw InputError(
            fmt::format("the checkpoint has no {} of shape {}.", name, to_string(type.shape)));
      }
      trained_.insert(name);
    }
  }

  void write_model(fs::path const& folder) const {
    auto const tensors = outgoing(complete_, true);
    write_json(folder / "config.json", config());
    if (auto const* name = "generation_config.json"; model_.hub_files.contains(name)) {
      write_whole_file(folder / name, model_.hub_files.at(name));
    }
    if (!is_shipped()) write_json(folder / own_model_file, own_model());
    if (!model_.lora) return write_shards(folder, tensors, *model_.weights);
    check_mergeable();
    write_shards(folder, tensors, MergedWeights(*model_.weights, *model_.lora));
  }

  void write_adapter(fs::path const& folder, LoraSpec const& lora) const {
    PeftAdapter const adapter(mapping_, graph_, lora, *model_.weights);
    std::set<std::string> saved;
    for (auto const& parameter : graph_.parameters) {
      auto const& name = graph_.tensors[parameter.tensor].name;
      if (parameter.frozen || lora_target(name)) continue;
      if (parameter.experts > 0) {
        throw InputError(fmt::format(
            "{} is fresh, and PEFT cannot hold whole experts. Export without --adapter.", name));
      }
      saved.insert(module_of(mapping_.stored_names(name)[0]));
    }
    // PEFT replaces whole modules, so a trained bias takes its frozen weight along.
    auto tensors = outgoing(graph_, false);
    std::erase_if(tensors,
                  [&](Outgoing const& tensor) { return !saved.contains(module_of(tensor.name)); });
    for (auto const& name : adapter.names()) {
      auto const shape = adapter.shape(name).value_or(Shape());
      tensors.push_back({name, shape, {{0, {name, 0, elements(shape)}}}});
    }
    for (auto const& module : saved) {
      if (!adapter.adapts(module)) continue;
      throw InputError(
          fmt::format("{} is both fresh and a target of LoRA, which PEFT cannot hold. Export "
                      "without --adapter.",
                      module));
    }
    for (auto& tensor : tensors) tensor.name = "base_model.model." + tensor.name;
    write_tensors(folder / "adapter_model.safetensors", tensors, adapter, settings_.dtype);
    write_json(folder / "adapter_config.json",
               adapter.described_in(Value::map(
                   {{"peft_type", "LORA"},
                    {"task_type", graph_.task == Task::causal_lm        ? Value("CAUSAL_LM")
                                  : graph_.task == Task::classification ? Value("SEQ_CLS")
                                                                        : Value()},
                    {"base_model_name_or_path", model_.base},
                    {"bias", "none"},
                    {"inference_mode", true},
                    {"modules_to_save",
                     saved.empty() ? Value() : Value::list({saved.begin(), saved.end()})}})));
  }

 private:
  /// The stored tensors of all parameters but LoRA's, and if asked the `repeated` ones' repeats.
  std::vector<Outgoing> outgoing(Graph const& graph, bool with_repeats) const {
    std::vector<Outgoing> tensors;
    std::map<std::string, std::size_t> places;
    for (auto const& parameter : graph.parameters) {
      auto const& name = graph.tensors[parameter.tensor].name;
      if (lora_target(name)) continue;
      for (auto& run : stored_runs(mapping_, graph, parameter)) {
        if (!with_repeats || !mapping_.is_repeated(name)) run.names.resize(1);
        for (auto const& stored : run.names) {
          auto const [place, is_new] = places.emplace(stored, tensors.size());
          bool const transposed = run.shape.size() == 2 && mapping_.is_transposed(name);
          if (is_new) tensors.push_back({stored, run.shape, {}, transposed});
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
    auto original = files.contains("config.json")
                        ? parse_json(files.at("config.json"), "config.json")
                        : Value::map({});
    for (std::string const role : {"bos", "eos"}) {
      if (files.contains("config.json")) break;
      auto const id = model_.tokenizer ? model_.tokenizer->special(role) : std::nullopt;
      original = original.with(role + "_token_id", id ? Value(*id) : Value());
    }
    auto const* const dtype = settings_.dtype == DType::f32    ? "float32"
                              : settings_.dtype == DType::bf16 ? "bfloat16"
                                                               : "float16";
    // Transformers 4 knows only the second spelling.
    return mapping_.write_config(model_.with, model_.seq, original)
        .with("dtype", dtype)
        .with("torch_dtype", dtype);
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
    auto definition = model_.definition;
    for (auto const& [name, value] : with.entries()) {
      if (!value.is_null())
        definition = definition.with("with", definition["with"].with(name, value));
    }
    if (is_read_back_by(definition)) return definition;
    auto const changes =
        differences(model_parameters(model_.definition, with),
                    model_parameters(definition, HubMapping(definition).read_config(config())));
    throw InputError(
        "the model file's `huggingface:` section would read the export as another model:" +
        describe(changes, "in the run", "from config.json"));
  }

  /// Merging into a weight that another node uses too would change that node.
  void check_mergeable() const {
    for (auto const& name : trained_) {
      auto const linear = lora_target(name);
      if (!linear) continue;
      auto const weight = *linear + ".weight";
      std::set<std::string> users;
      for (auto const& node : complete_.nodes) {
        for (auto const input : node.inputs) {
          if (complete_.tensors[input].name == weight)
            users.insert(node.name.substr(node.name.rfind('.') + 1));
        }
      }
      if (users.size() == 1) continue;
      throw InputError(fmt::format(
          "{} shares its weight, so its LoRA cannot be merged. Export with --adapter.", *linear));
    }
  }

  void write_shards(fs::path const& folder, std::span<Outgoing const> tensors,
                    TensorSource const& weights) const {
    std::vector<std::size_t> starts;
    std::int64_t total = 0;
    std::int64_t room = 0;
    for (std::size_t i = 0; i < tensors.size(); ++i) {
      auto const size = elements(tensors[i].shape) * size_of(settings_.dtype);
      if (size > room) {
        starts.push_back(i);
        room = settings_.shard_bytes;
      }
      room -= size;
      total += size;
    }
    if (starts.size() <= 1)
      return write_tensors(folder / "model.safetensors", tensors, weights, settings_.dtype);
    auto const shards = starts.size();
    starts.push_back(tensors.size());
    Value::Map homes;
    for (std::size_t i = 0; i < shards; ++i) {
      auto const name = fmt::format("model-{:05}-of-{:05}.safetensors", i + 1, shards);
      auto const part = tensors.subspan(starts[i], starts[i + 1] - starts[i]);
      write_tensors(folder / name, part, weights, settings_.dtype);
      for (auto const& tensor : part) homes.emplace_back(tensor.name, name);
    }
    write_json(folder / "model.safetensors.index.json",
               Value::map({{"metadata", Value::map({{"total_size", total}})},
                           {"weight_map", Value::map(homes)}}));
  }

  TrainedModel const& model_;
  Catalog const& catalog_;
  ExportSettings const& settings_;
  HubMapping mapping_;
  Graph graph_;
  Graph complete_;  // without LoRA, and with what the export fills with zeros
  std::set<std::string> trained_;
};

}  // namespace

void export_hub_folder(TrainedModel const& model, Catalog const& catalog,
                       ExportSettings const& settings, fs::path const& out) {
  if (settings.adapter && !model.lora) {
    throw InputError("--adapter exports LoRA's matrices, but this run had no model.lora.");
  }
  Exporter const exporter(model, catalog, settings);
  ExportFolder staged(out);
  if (settings.adapter && model.lora) {
    exporter.write_adapter(staged.path(), *model.lora);
  } else {
    exporter.write_model(staged.path());
  }
  if (model.tokenizer) {
    for (auto const& [name, contents] : model.tokenizer->files())
      write_whole_file(staged.path() / name, contents);
  }
  staged.commit();
}

}  // namespace keel
