#include "store/hub_folder.hpp"

#include <fmt/core.h>

#include <algorithm>
#include <set>
#include <utility>

#include "base/suggest.hpp"
#include "base/values.hpp"
#include "graph/inheritance.hpp"
#include "spec/json.hpp"
#include "store/adapter_config.hpp"
#include "store/elements.hpp"
#include "store/fresh.hpp"
#include "store/hub_mapping.hpp"
#include "store/quantised_tensors.hpp"
#include "store/stored_runs.hpp"
#include "store/transposed_reader.hpp"
#include "store/weight_files.hpp"

namespace keel {
namespace {

namespace fs = std::filesystem;

constexpr std::int64_t max_config_bytes = std::int64_t{8} << 20;

Value config_of(HubFolder const& folder) {
  return parse_json(folder.files.at("config.json"), "config.json");
}

constexpr char const* tying_key = "tie_word_embeddings";

class HubWeights : public TensorSource {
 public:
  HubWeights(HubFolder const& folder, Graph const& graph, Value const& fresh)
      : where_{folder.path},
        mapping_(read_model_file(folder.model_file)),
        files_(folder),
        tied_(config_of(folder)[tying_key] != Value(false)),
        stores_tied_(mapping_.write_config(folder.with, 1, config_of(folder))[tying_key] ==
                     Value(true)) {
    std::set<std::string> used;
    for (auto const& parameter : graph.parameters) {
      if (!parameter.transform.empty()) continue;
      for (auto const& run : runs_of(graph, parameter))
        used.insert(run.names.begin(), run.names.end());
    }
    auto others = files_.names();
    std::erase_if(others, [&](auto const& stored) { return used.contains(stored); });
    check_fresh(fresh, graph, others);
    note_stray(others, graph, fresh);
    for (auto const& parameter : graph.parameters) {
      auto const& tensor = graph.tensors[parameter.tensor];
      if (parameter.transform.empty() && !matches_any(fresh, tensor.name))
        add(tensor, runs_of(graph, parameter));
    }
    for (auto const& parameter : graph.parameters) {
      auto const& name = graph.tensors[parameter.tensor].name;
      for (auto const& copy : mapping_.stored_copies(name)) {
        if (tied_ && used.insert(copy).second && entries_.contains(name))
          check_copy(entries_.at(name).runs[0].names[0], copy);
      }
    }
    for (auto const& stored : files_.names()) {
      if (used.contains(stored) || mapping_.is_optional(stored)) continue;
      check_left_out(fresh, stored, where_);
    }
  }

  std::optional<Shape> shape(std::string const& name) const override {
    return entries_.contains(name) ? std::optional(entries_.at(name).shape) : std::nullopt;
  }

  void read(std::string const& name, std::int64_t first, std::span<float> to) const override {
    auto const& entry = entries_.at(name);
    while (!to.empty()) {
      auto const& run = entry.runs.at(first / entry.runs[0].count);
      auto const count = std::min(std::ssize(to), run.first + run.count - first);
      auto const at = run.first_stored + first - run.first;
      if (run.transposed) {
        transposer_.read(files_, run.names[0], run.shape.end()[-2], run.shape.back(), at,
                         to.first(count));
      } else {
        files_.read(run.names[0], at, to.first(count));
      }
      first += count;
      to = to.subspan(count);
    }
  }

 private:
  struct Entry {
    Shape shape;
    std::vector<StoredRun> runs;  // each with the one name that it was found under
  };

  /// In the layout that the folder has, or else in the family's usual one.
  std::vector<StoredRun> runs_of(Graph const& graph, Parameter const& parameter) const {
    auto const& name = graph.tensors[parameter.tensor].name;
    auto const completed = [&](std::vector<StoredRun> runs) {
      for (auto& run : runs) {
        if (runs.size() == 1 && mapping_.stack_of(name).size() == 1)
          run.names.push_back(mapping_.loaded_name(name));
        run.names = mapping_.with_other_prefixes(std::move(run.names));
      }
      return runs;
    };
    auto fused = completed(fused_runs(mapping_, graph, parameter));
    if (!fused.empty() && files_.has_any(fused[0].names)) return fused;
    return completed(stored_runs(mapping_, graph, parameter));
  }

  void note_stray(std::vector<std::string> const& unused, Graph const& graph, Value const& fresh) {
    std::set<std::string> copies;
    for (auto const& parameter : graph.parameters) {
      for (auto const& copy : mapping_.stored_copies(graph.tensors[parameter.tensor].name))
        copies.insert(copy);
    }
    auto const stray = std::ranges::find_if(unused, [&](auto const& stored) {
      return !copies.contains(stored) && !mapping_.is_optional(stored) &&
             !matches_any(fresh, stored);
    });
    if (stray != unused.end()) stray_ = *stray;
  }

  /// A tensor that nothing reads may be the missing one, in a layout that the model file lacks.
  std::string advice_on_missing(std::string const& parameter) const {
    if (stray_.empty()) return advice_on_absence(parameter);
    return fmt::format(
        "The folder has {} instead, which the model file does not name. Save the model again with "
        "Transformers.",
        stray_);
  }

  void add(Tensor const& tensor, std::vector<StoredRun> runs) {
    for (auto& run : runs) {
      for (auto const& name : run.names) {
        auto const* const quantised = files_.quantised(name);
        if (quantised != nullptr && quantised->has_rows_of_outputs &&
            std::exchange(run.transposed, false))
          std::swap(run.shape.end()[-2], run.shape.back());
      }
      run.names = {find(tensor, run)};
    }
    entries_[tensor.name] = {tensor.type.shape, std::move(runs)};
  }

  std::string find(Tensor const& tensor, StoredRun const& run) const {
    auto names = run.names;
    for (auto const& copy : mapping_.stored_copies(tensor.name)) {
      if (tied_) names.push_back(copy);
    }
    // A weight that model.with unties starts as the one that it was tied to.
    if (auto const original = mapping_.tied_original(tensor.name); original && stores_tied_) {
      for (auto const& name : mapping_.stored_names(*original)) names.push_back(name);
    }
    auto const stored = std::find_if(names.begin(), names.end(), [&](auto const& name) {
      return files_.shape(name).has_value();
    });
    if (stored == names.end()) {
      throw InputError(where_, fmt::format("the tensor {} is missing. {}", names[0],
                                           advice_on_missing(tensor.name)));
    }
    auto const found = files_.shape(*stored).value_or(Shape());
    bool const is_as_in_keel =
        !run.transposed && found == tensor.type.shape && elements(found) == elements(run.shape);
    if (found != run.shape && !is_as_in_keel) {
      throw InputError(
          {files_.home(*stored).file().path()},
          fmt::format("the tensor {} has the shape {}, but the model needs {}. {}", *stored,
                      to_string(found), to_string(run.shape), advice_on_shape()));
    }
    files_.read(*stored, 0, {});  // refuses its dtype now, and not halfway through loading
    return *stored;
  }

  /// All of it is compared, since tuning may have changed only the rows of added tokens.
  bool are_equal(std::string const& one, std::string const& other) const {
    if (files_.shape(one) != files_.shape(other)) return false;
    auto const count = elements(files_.shape(one).value_or(Shape()));
    for (std::int64_t first = 0; first < count; first += transfer_elements) {
      std::vector<float> ones(std::min(transfer_elements, count - first));
      auto others = ones;
      files_.read(one, first, ones);
      files_.read(other, first, others);
      if (ones != others) return false;
    }
    return true;
  }

  void check_copy(std::string const& original, std::string const& copy) const {
    if (copy == original || !files_.shape(copy) || are_equal(original, copy)) return;
    throw InputError(where_,
                     fmt::format("the model ties {} to {}, but the stored tensors differ. Set "
                                 "\"tie_word_embeddings\" to false in config.json.",
                                 copy, original));
  }

  Position where_;
  HubMapping mapping_;
  WeightFiles files_;
  bool tied_;          // it may be, for all that the config says
  bool stores_tied_;   // it is
  std::string stray_;  // a stored tensor that has no use
  std::map<std::string, Entry> entries_;
  mutable TransposedReader transposer_;
};

fs::path model_file_for(fs::path const& folder, Value const& config) {
  if (fs::exists(folder / own_model_file)) return folder / own_model_file;
  auto const& type = config["model_type"];
  if (type.is_null()) throw InputError(config.position(), "the key \"model_type\" is missing.");
  if (auto const shipped = shipped_model_for(type.text())) return *shipped;
  throw InputError(type.position(),
                   fmt::format("\"model_type\" is '{}', and Keel has {}. For another family, put "
                               "its model file in the folder as {}.",
                               type.text(), listing(shipped_model_types(), "and"), own_model_file));
}

/// Refuses what would make Transformers load other weights than Keel does.
void check_other_weights(fs::path const& folder, Value const& config) {
  if (fs::exists(folder / "adapter_config.json")) {
    throw InputError(
        {folder / "adapter_config.json"},
        "Transformers would add this adapter to the model beside it, and Keel would "
        "not. Merge it first, with PEFT's merge_and_unload, or move it out of the folder.");
  }
  auto const& named = config["transformers_weights"];
  auto const* const read = fs::exists(folder / "model.safetensors")
                               ? "model.safetensors"
                               : "model.safetensors.index.json";
  if (named.is_null() || named == read) return;
  throw InputError(
      named.position(),
      fmt::format("\"transformers_weights\" is {}, but Keel reads {}. Rename the file, "
                  "and remove the key.",
                  describe(named), read));
}

std::vector<std::string> class_names(Value const& config) {
  auto const& named = config["id2label"];
  std::vector<std::string> names;
  bool are_placeholders = true;
  for (std::size_t id = 0; id < named.entries().size(); ++id) {
    auto const& name = named[std::to_string(id)];
    if (name.is_null()) return {};
    names.push_back(unquoted_text(name));
    are_placeholders &= names.back() == fmt::format("LABEL_{}", id);
  }
  return are_placeholders ? std::vector<std::string>() : names;
}

}  // namespace

std::vector<std::string> classes_in(FileSet const& files) {
  if (!files.contains("config.json")) return {};
  return class_names(parse_json(files.at("config.json"), "config.json"));
}

bool is_hub_folder(fs::path const& path) {
  std::error_code ignored;
  return fs::exists(path / "config.json", ignored);
}

HubFolder open_hub_folder(fs::path const& path) {
  HubFolder folder{.path = path};
  folder.files["config.json"] = read_whole_file(path / "config.json", max_config_bytes);
  if (auto const* name = "generation_config.json"; fs::exists(path / name)) {
    folder.files[name] = read_whole_file(path / name, max_config_bytes);
  }
  auto const config = parse_json(folder.files["config.json"], path / "config.json");
  check_other_weights(path, config);
  check_quantisation(config);
  folder.model_file = model_file_for(path, config);
  HubMapping const mapping(read_model_file(folder.model_file));
  folder.with = mapping.read_config(config);
  for (auto const* name : processor_files) {
    if (mapping.tower().exists() && fs::exists(path / name))
      folder.files[name] = read_whole_file(path / name, max_config_bytes);
  }
  return folder;
}

std::vector<std::string> missing_weight_files(fs::path const& folder) {
  auto const* const single =
      is_adapter_folder(folder) ? "adapter_model.safetensors" : "model.safetensors";
  if (fs::exists(folder / single)) return {};
  auto const index = read_json_if_any(folder / "model.safetensors.index.json");
  if (index.is_null()) return {single};
  std::set<std::string> missing;
  for (auto const& entry : index["weight_map"].entries())
    missing.insert(file_of_entry(entry.second));
  std::erase_if(missing, [&](auto const& name) { return fs::exists(folder / name); });
  return {missing.begin(), missing.end()};
}

DType stored_dtype(HubFolder const& folder) {
  WeightFiles const files(folder);
  std::map<std::string, std::int64_t> counts;
  for (auto const& name : files.names()) {
    if (files.quantised(name) != nullptr) continue;
    auto const& tensor = files.home(name).tensors().at(name);
    counts[tensor.dtype == "F64" ? "F32" : tensor.dtype] += elements(tensor.shape);
  }
  return std::max({DType::f32, DType::bf16, DType::f16}, [&](DType one, DType other) {
    return counts[safetensors_dtype(one)] < counts[safetensors_dtype(other)];
  });
}

std::set<std::string> stored_in_nf4(HubFolder const& folder, Graph const& graph) {
  HubMapping const mapping(read_model_file(folder.model_file));
  WeightFiles const files(folder);
  auto const block = Format(DType::f32, Encoding::nf4).block();
  auto const is_whole_blocks = [&](StoredRun const& run) {
    bool const ends_well = run.count % block == 0 || run.count == elements(run.shape);
    return std::ranges::any_of(mapping.with_other_prefixes(run.names), [&](auto const& name) {
      auto const* const tensor = files.quantised(name);
      return tensor != nullptr && tensor->encoding == Encoding::nf4 &&
             elements(tensor->shape) == elements(run.shape) && run.first % block == 0 &&
             run.first_stored % block == 0 && ends_well;
    });
  };
  std::set<std::string> names;
  for (auto const& parameter : graph.parameters) {
    if (!parameter.transform.empty()) continue;
    if (std::ranges::all_of(stored_runs(mapping, graph, parameter), is_whole_blocks))
      names.insert(graph.tensors[parameter.tensor].name);
  }
  return names;
}

std::vector<std::string> not_stored(HubFolder const& folder, std::vector<std::string> parameters) {
  HubMapping const mapping(read_model_file(folder.model_file));
  WeightFiles const files(folder);
  std::erase_if(parameters,
                [&](auto const& name) { return files.has_any(mapping.stored_names(name)); });
  return parameters;
}

std::unique_ptr<TensorSource> open_hub_weights(HubFolder const& folder, Graph const& graph,
                                               Value const& fresh) {
  return std::make_unique<HubWeights>(folder, graph, fresh);
}

}  // namespace keel
