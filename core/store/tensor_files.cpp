#include "store/tensor_files.hpp"

#include <fmt/core.h>

#include <algorithm>

#include "spec/json.hpp"
#include "store/elements.hpp"
#include "store/export_folder.hpp"
#include "store/safetensors.hpp"
#include "store/transposed_reader.hpp"
#include "store/unbiased_rounding.hpp"

namespace keel {

namespace fs = std::filesystem;

namespace {

void write_shards(fs::path const& folder, std::span<Outgoing const> tensors,
                  TensorSource const& weights, ExportSettings const& settings) {
  std::vector<std::size_t> starts;
  std::int64_t total = 0;
  std::int64_t room = 0;
  for (std::size_t i = 0; i < tensors.size(); ++i) {
    auto const size = elements(tensors[i].shape) * size_of(tensors[i].stored_as(settings.dtype));
    if (size > room) {
      starts.push_back(i);
      room = settings.shard_bytes;
    }
    room -= size;
    total += size;
  }
  if (starts.size() <= 1)
    return write_tensors(folder / "model.safetensors", tensors, weights, settings.dtype);
  auto const shards = starts.size();
  starts.push_back(tensors.size());
  Value::Map homes;
  for (std::size_t i = 0; i < shards; ++i) {
    auto const name = fmt::format("model-{:05}-of-{:05}.safetensors", i + 1, shards);
    auto const part = tensors.subspan(starts[i], starts[i + 1] - starts[i]);
    write_tensors(folder / name, part, weights, settings.dtype);
    for (auto const& tensor : part) homes.emplace_back(tensor.name, name);
  }
  write_json(folder / "model.safetensors.index.json",
             Value::map({{"metadata", Value::map({{"total_size", total}})},
                         {"weight_map", Value::map(homes)}}));
}

}  // namespace

void write_tensors(fs::path const& file, std::span<Outgoing const> tensors,
                   TensorSource const& weights, DType dtype) {
  std::vector<TensorEntry> entries;
  for (auto const& tensor : tensors)
    entries.push_back({tensor.name, tensor.stored_as(dtype), tensor.shape});
  SafetensorsWriter writer(file, entries);
  TransposedReader transposer;
  std::vector<float> chunk;
  for (auto const& tensor : tensors) {
    if (tensor.copy) tensor.copy->write(writer);
    for (auto const& entry : tensor.sources) {
      auto const& source = entry.second;
      for (std::int64_t done = 0; done < source.count; done += transfer_elements) {
        chunk.assign(std::min(transfer_elements, source.count - done), 0);
        if (!source.parameter.empty() && tensor.transposed) {
          transposer.read(weights, source.parameter, tensor.shape.back(), tensor.shape.end()[-2],
                          source.first + done, chunk);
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

void write_weights(fs::path const& folder, std::span<Outgoing const> tensors,
                   TensorSource const& weights, ExportSettings const& settings) {
  if (!settings.unbiased) return write_shards(folder, tensors, weights, settings);
  write_shards(folder, tensors, UnbiasedRounding(weights, settings.dtype), settings);
}

void write_json(fs::path const& file, Value const& value) {
  write_whole_file(file, pretty_json(value) + "\n");
}

}  // namespace keel
