#pragma once

#include <filesystem>
#include <keel/graph.hpp>
#include <keel/value.hpp>
#include <memory>
#include <set>

#include "data/tokenizer/tokenizer.hpp"
#include "store/tensor_source.hpp"

namespace keel {

/// Whether `path` is a folder with a config.json.
bool is_hub_folder(std::filesystem::path const& path);

/// A Hugging Face folder, as far as its config.json tells.
struct HubFolder {
  std::filesystem::path path;
  /// The model file whose `huggingface:` section claims the config's model_type: one in the folder
  /// itself, named keel_model.yaml, or else one in models/.
  std::filesystem::path model_file;
  Value with;  // that file's parameters; the spec's model.with goes on top
  /// config.json and generation_config.json. Checkpoints keep them, so that an export can.
  FileSet files;
};

/// The names in "id2label", in order, unless they are Transformers' own LABEL_0 and so on.
std::vector<std::string> classes_in(FileSet const& files);

/// Reads no weights.
HubFolder open_hub_folder(std::filesystem::path const& path);

/// The files of weights that a folder should have, and lacks.
std::vector<std::string> missing_weight_files(std::filesystem::path const& folder);

/// The type that most of its weights are stored in; fp32 for any wider one.
DType stored_dtype(HubFolder const& folder);

/// The parameters whose blocks of nf4 the folder holds.
std::set<std::string> stored_in_nf4(HubFolder const& folder, Graph const& graph);

/// Those of a model's parameters that the folder has under none of their names.
std::vector<std::string> not_stored(HubFolder const& folder, std::vector<std::string> parameters);

/// The folder's weights under the graph's names and in its shapes. Left out, and so to be
/// initialised, are transforms' parameters and those that match `fresh` (patterns, or null). Any
/// other that is missing or has another shape is an InputError, and so is a stored tensor with no
/// use that `fresh` does not match.
std::unique_ptr<TensorSource> open_hub_weights(HubFolder const& folder, Graph const& graph,
                                               Value const& fresh);

}  // namespace keel
