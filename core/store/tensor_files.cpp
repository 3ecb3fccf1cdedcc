#include "store/tensor_files.hpp"

#include <fmt/core.h>

#include <algorithm>
#include <set>

#include "spec/json.hpp"
#include "store/elements.hpp"
#include "store/export_folder.hpp"
#include "store/safetensors.hpp"
#include "store/transposed_reader.hpp"
#include "store/unbiased_rounding.hpp"

namespace keel {

namespace fs = std::filesystem;

namespace {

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

/// Merging into a weight that another node uses too would change that node.
void check_mergeable(Graph const& graph, TensorSource const& weights) {
  std::map<std::string, std::set<std::string>> users;
  for (auto const& node : graph.nodes) {
    for (auto const input : node.inputs) {
      users[graph.tensors[input].name].insert(node.name.substr(node.name.rfind('.') + 1));
    }
  }
  for (auto const& [weight, nodes] : users) {
    if (nodes.size() == 1 || !weight.ends_with(".weight")) continue;
    if (!weights.shape(module_of(weight) + ".lora_A.weight")) continue;
    throw InputError(
        fmt::format("{} shares its weight, so its LoRA cannot be merged. Export with --adapter.",
                    module_of(weight)));
  }
}

void write_shards(fs::path const& folder, std::span<Outgoing const> tensors,
                  TensorSource const& weights, ExportSettings const& settings) {
  std::vector<std::size_t> starts;
  std::int64_t total = 0;
  std::int64_t room = 0;
  for (std::size_t i = 0; i < tensors.size(); ++i) {
    auto const size = elements(tensors[i].shape) * size_of(settings.dtype);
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
  for (auto const& tensor : tensors) entries.push_back({tensor.name, dtype, tensor.shape});
  SafetensorsWriter writer(file, entries);
  TransposedReader transposer;
  std::vector<float> chunk;
  for (auto const& tensor : tensors) {
    for (auto const& entry : tensor.sources) {
      auto const& source = entry.second;
      for (std::int64_t done = 0; done < source.count; done += transfer_elements) {
        chunk.assign(std::min(transfer_elements, source.count - done), 0);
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

void write_weights(fs::path const& folder, std::span<Outgoing const> tensors,
                   TrainedModel const& model, Graph const& graph, ExportSettings const& settings) {
  auto const write = [&](TensorSource const& weights) {
    if (!settings.unbiased) return write_shards(folder, tensors, weights, settings);
    write_shards(folder, tensors, UnbiasedRounding(weights, settings.dtype), settings);
  };
  if (!model.lora) return write(*model.weights);
  check_mergeable(graph, *model.weights);
  write(MergedWeights(*model.weights, *model.lora));
}

void write_json(fs::path const& file, Value const& value) {
  write_whole_file(file, pretty_json(value) + "\n");
}

}  // namespace keel
