#pragma once

#include <filesystem>
#include <optional>

#include "data/tokenizer/tokenizer.hpp"
#include "graph/graph.hpp"
#include "spec/spec.hpp"
#include "store/tensor_source.hpp"

namespace keel {

/// A model with its weights, wherever they lie.
struct TrainedModel {
  Value definition;  // the model file's contents
  Value with;
  std::int64_t seq = 1;
  std::optional<LoraSpec> lora;
  Value trained_beside_lora;  // patterns, or null
  std::string base;           // where its first weights came from
  FileSet hub_files;          // of the Hugging Face folder that it came from
  std::optional<Tokenizer> tokenizer;
  TensorSource const* weights = nullptr;
  std::vector<std::string> classes = {};
  Value groups = {};  // optimizer.groups, which may have thawed weights beside LoRA
  Tokens ends = {};   // that it was taught to stop with
};

struct ExportSettings {
  DType dtype = DType::f32;
  bool adapter = false;  // LoRA's matrices alone, for PEFT; otherwise they are merged
  std::int64_t shard_bytes = std::int64_t{5} * 1000 * 1000 * 1000;
};

/// Writes a folder for Transformers, a few MiB at a time. `out` must be absent or empty, and
/// appears only when all of it is written.
void export_hub_folder(TrainedModel const& model, Catalog const& catalog,
                       ExportSettings const& settings, std::filesystem::path const& out);

/// Likewise, but under Keel's own names and in its shapes, beside the model file. LoRA is merged.
void export_plain(TrainedModel const& model, Catalog const& catalog, ExportSettings const& settings,
                  std::filesystem::path const& out);

/// A model file whose defaults are these parameters.
Value with_defaults(Value definition, Value const& with);

}  // namespace keel
