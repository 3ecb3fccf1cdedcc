#pragma once

#include <map>
#include <span>

#include "store/hub_export.hpp"

// The safetensors files of an export.
namespace keel {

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

/// "a.b" for "a.b.weight".
inline std::string module_of(std::string const& tensor) {
  return tensor.substr(0, tensor.rfind('.'));
}

void write_tensors(std::filesystem::path const& file, std::span<Outgoing const> tensors,
                   TensorSource const& weights, DType dtype);

/// model.safetensors, or several files and their index, with any LoRA merged. `graph` has no LoRA.
void write_weights(std::filesystem::path const& folder, std::span<Outgoing const> tensors,
                   TrainedModel const& model, Graph const& graph, ExportSettings const& settings);

void write_json(std::filesystem::path const& file, Value const& value);

}  // namespace keel
