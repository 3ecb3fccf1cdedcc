#include "store/weight_files.hpp"

#include <fmt/core.h>

#include <algorithm>

#include "base/suggest.hpp"
#include "spec/json.hpp"

namespace keel {

namespace fs = std::filesystem;

/// The name is checked, not where it leads: in the Hub's cache every file is a link out of the
/// folder.
std::string const& file_of_entry(Value const& entry) {
  auto const& name = entry.text();
  fs::path const path = name;
  if (path.is_absolute() || std::find(path.begin(), path.end(), "..") != path.end()) {
    throw InputError(entry.position(), fmt::format("the file name '{}' leaves the folder.", name));
  }
  return name;
}

WeightFiles::WeightFiles(HubFolder const& hub) {
  auto const& folder = hub.path;
  auto const single = folder / "model.safetensors";
  auto const index = folder / "model.safetensors.index.json";
  if (fs::exists(single) || fs::is_symlink(single)) {
    auto const& file = files_.try_emplace("", single).first->second;
    for (auto const& tensor : file.tensors()) homes_[tensor.first] = &file;
  } else if (fs::exists(index)) {
    open_index(index);
  } else {
    bool const pickled = fs::exists(folder / "pytorch_model.bin") ||
                         fs::exists(folder / "pytorch_model.bin.index.json");
    throw InputError(
        {folder},
        fmt::format(
            "has neither model.safetensors nor model.safetensors.index.json.{}",
            pickled
                ? " Keel does not read PyTorch's pickles: save the model again with Transformers."
                : ""));
  }
  quantised_ = find_quantised(homes_, parse_json(hub.files.at("config.json"), "config.json"));
  for (auto const& [name, tensor] : quantised_) {
    auto const* const file = homes_[tensor.parts[0]];
    for (auto const& part : tensor.parts) homes_.erase(part);
    homes_[name] = file;
  }
}

std::vector<std::string> WeightFiles::names() const { return keys_of(homes_); }

bool WeightFiles::has_any(std::vector<std::string> const& names) const {
  return std::ranges::any_of(names, [&](auto const& name) { return homes_.contains(name); });
}

std::optional<Shape> WeightFiles::shape(std::string const& name) const {
  if (auto const* const tensor = quantised(name)) return tensor->shape;
  return homes_.contains(name) ? home(name).shape(name) : std::nullopt;
}

void WeightFiles::read(std::string const& name, std::int64_t first, std::span<float> to) const {
  if (auto const* const tensor = quantised(name)) return tensor->read(first, to);
  home(name).read(name, first, to);
}

void WeightFiles::open_index(fs::path const& path) {
  auto const index = read_json(path);
  if (index["weight_map"].is_null()) throw InputError({path}, "has no \"weight_map\".");
  for (auto const& [tensor, entry] : index["weight_map"].entries()) {
    auto const& name = file_of_entry(entry);
    auto const& file = files_.try_emplace(name, path.parent_path() / name).first->second;
    if (!file.shape(tensor)) {
      throw InputError(entry.position(), fmt::format("the tensor {} is not in {}.", tensor, name));
    }
    homes_[tensor] = &file;
  }
}

}  // namespace keel
