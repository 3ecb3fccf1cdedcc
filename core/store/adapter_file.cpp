#include "store/adapter_file.hpp"

#include "base/suggest.hpp"
#include "store/stored_runs.hpp"
#include "store/tensor_files.hpp"

namespace keel {
namespace {

std::filesystem::path adapter_tensors_in(std::filesystem::path const& folder) {
  auto file = folder / "adapter_model.safetensors";
  if (exists(file)) return file;
  throw InputError({folder}, std::string("has no adapter_model.safetensors.") +
                                 (exists(folder / "adapter_model.bin")
                                      ? " Keel does not read PyTorch's pickles: save the adapter "
                                        "again with PEFT."
                                      : ""));
}

/// PEFT wraps the model, and each module that it adapts.
std::string unwrapped(std::string name) {
  if (std::string_view const outer = "base_model.model."; name.starts_with(outer))
    name.erase(0, outer.size());
  if (auto const module = module_of(name);
      module.ends_with(".base_layer") && !matches("*.lora_*", name))
    return module_of(module) + name.substr(module.size());
  return name.ends_with(".lora_magnitude_vector.weight") ? module_of(name) : name;
}

}  // namespace

AdapterFile::AdapterFile(std::filesystem::path const& folder, Value const& definition)
    : config_(folder), mapping_(definition), file_(adapter_tensors_in(folder)) {
  for (auto const& entry : file_.tensors()) stored_[unwrapped(entry.first)] = entry.first;
}

std::vector<std::string> AdapterFile::names() const { return keys_of(stored_); }

std::optional<Shape> AdapterFile::shape(std::string const& name) const {
  return stored_.contains(name) ? file_.shape(stored_.at(name)) : std::nullopt;
}

void AdapterFile::read(std::string const& name, std::int64_t first, std::span<float> to) const {
  file_.read(stored_.at(name), first, to);
}

std::string AdapterFile::first_there(std::vector<std::string> const& weights,
                                     char const* ending) const {
  for (auto const& name : mapping_.with_other_prefixes(weights)) {
    if (stored_.contains(module_of(name) + ending)) return module_of(name);
  }
  return "";
}

std::string AdapterFile::replacement_of(std::string const& parameter) const {
  auto names = mapping_.stored_names(parameter);
  names.push_back(mapping_.loaded_name(parameter));
  for (auto const& name : mapping_.with_other_prefixes(names)) {
    if (stored_.contains(name)) return name;
  }
  return "";
}

/// PEFT wraps a module of experts once for each adapted parameter, the first one innermost.
std::string AdapterFile::wrapper_of(Graph const& graph, FusedExperts const& fused) const {
  std::set<std::string> outer;
  for (auto const& parameter : graph.parameters) {
    if (parameter.experts == 0) continue;
    auto const other = mapping_.find_fused_experts(graph.tensors[parameter.tensor].name);
    if (other && other->place > fused.place && module_of(other->name) == module_of(fused.name) &&
        config_.lists("target_parameters", other->name))
      outer.insert(other->name);
  }
  auto wrapper = module_of(fused.name);
  for (std::size_t i = 0; i < outer.size(); ++i) wrapper += ".base_layer";
  return first_there({wrapper + ".weight"}, ".lora_A.weight");
}

std::vector<AdaptedRows> AdapterFile::adapters_of(Graph const& graph,
                                                  Parameter const& weight) const {
  auto const& [name, type] = graph.tensors[weight.tensor];
  auto const columns = elements(type.shape) / weight.rows;
  std::vector<AdaptedRows> found;
  auto const fused = weight.experts > 0 ? mapping_.find_fused_experts(name) : std::nullopt;
  if (fused && config_.lists("target_parameters", fused->name)) {
    auto const wrapper = wrapper_of(graph, *fused);
    if (wrapper.empty()) return {};
    for (auto const& run : fused_runs(mapping_, graph, weight)) {
      auto const total = run.shape[run.transposed ? 2 : 1];
      found.push_back({wrapper, fused->name, run.first_stored / columns % total,
                       run.count / columns, total, std::ssize(found), weight.experts});
    }
    return found;
  }
  if (mapping_.is_transposed(name)) {
    auto const module = first_there(mapping_.stored_names(name), ".lora_A.weight");
    if (!module.empty()) found.push_back({module, module, 0, weight.rows, weight.rows});
    return found;
  }
  for (auto run : stored_runs(mapping_, graph, weight)) {
    if (weight.experts == 0) run.names.push_back(mapping_.loaded_name(name));
    auto const module = first_there(run.names, ".lora_A.weight");
    if (module.empty() || run.shape.size() != 2) return {};
    found.push_back(
        {module, module, run.first_stored / columns, run.count / columns, run.shape[0]});
  }
  return found;
}

}  // namespace keel
