#pragma once

#include <functional>
#include <map>
#include <optional>
#include <span>

#include "store/hub_export.hpp"
#include "store/safetensors.hpp"

// The safetensors files of an export.
namespace keel {

/// Consecutive elements of a parameter.
struct Source {
  std::string parameter;  // empty: zeros
  std::int64_t first = 0;
  std::int64_t count = 0;
};

/// The contents of a tensor that is none of the model's.
struct Copied {
  DType dtype;
  std::function<void(SafetensorsWriter&)> write;
};

struct Outgoing {
  std::string name;
  Shape shape;
  std::map<std::int64_t, Source> sources = {};  // by where they begin in it
  bool transposed = false;
  std::optional<Copied> copy = {};  // in place of sources

  DType stored_as(DType usual) const { return copy ? copy->dtype : usual; }
};

/// "a.b" for "a.b.weight".
inline std::string module_of(std::string const& tensor) {
  return tensor.substr(0, tensor.rfind('.'));
}

void write_tensors(std::filesystem::path const& file, std::span<Outgoing const> tensors,
                   TensorSource const& weights, DType dtype);

/// model.safetensors, or several files and their index.
void write_weights(std::filesystem::path const& folder, std::span<Outgoing const> tensors,
                   TensorSource const& weights, ExportSettings const& settings);

/// The model's weights, with its transforms merged. `graph` is without them.
inline std::unique_ptr<TensorSource> merged_weights(TrainedModel const& model, Graph const& graph,
                                                    Catalog const& catalog) {
  return merged_weights(*model.weights, graph, model.transforms, model.definition, catalog);
}

void write_json(std::filesystem::path const& file, Value const& value);

}  // namespace keel
