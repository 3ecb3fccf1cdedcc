#pragma once

#include <filesystem>
#include <keel/graph.hpp>
#include <optional>

#include "data/tokenizer/tokenizer.hpp"
#include "store/hub_folder.hpp"
#include "store/transforms.hpp"

namespace keel {

/// The model that an adapter is for, or whose other towers an export copies.
struct AdapterBase {
  std::optional<HubFolder> folder;  // if it is at hand
  std::string name = {};            // on the Hub, if it has one
  std::string revision = {};
};

/// A model with its weights, wherever they lie.
struct TrainedModel {
  Value definition;  // the model file's contents
  Value with;
  std::int64_t seq = 1;
  Transforms transforms;
  AdapterBase base;
  FileSet hub_files;  // of the Hugging Face folder that it came from
  std::optional<Tokenizer> tokenizer;
  TensorSource const* weights = nullptr;
  std::vector<std::string> classes = {};
  Value groups = {};              // optimizer.groups, which may have thawed weights beside LoRA
  Tokens ends = {};               // that it was taught to stop with
  Value template_variables = {};  // data.chat_template_kwargs
};

/// Whether optimizer.groups had a parameter trained that the model had frozen.
bool is_thawed(TrainedModel const& model, std::string const& parameter);

struct ExportSettings {
  DType dtype = DType::f32;
  bool adapter = false;  // LoRA's matrices alone, for PEFT; otherwise they are merged
  std::int64_t shard_bytes = std::int64_t{5} * 1000 * 1000 * 1000;
  bool unbiased = false;  // see UnbiasedRounding; otherwise each weight takes its nearest
};

/// Writes a folder for Transformers, a few MiB at a time. `out` must be absent or empty, and
/// appears only when all of it is written.
void export_hub_folder(TrainedModel const& model, Catalog const& catalog,
                       ExportSettings const& settings, std::filesystem::path const& out);

/// Likewise, but under Keel's own names and in its shapes, beside the model file. Transforms are
/// merged.
void export_plain(TrainedModel const& model, Catalog const& catalog, ExportSettings const& settings,
                  std::filesystem::path const& out);

/// Writes a tokenizer's files, or classes.json for a classifier's names.
void write_tokenizer_files(std::filesystem::path const& folder, FileSet const& files);
void write_classes(std::filesystem::path const& folder, std::vector<std::string> const& classes);

/// A model file whose defaults are these parameters.
Value with_parameter_defaults(Value definition, Value const& with);

}  // namespace keel
