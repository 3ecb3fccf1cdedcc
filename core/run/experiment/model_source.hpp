#pragma once

#include <filesystem>
#include <memory>
#include <optional>

#include "comm/world.hpp"
#include "spec/spec.hpp"
#include "store/checkpoint.hpp"
#include "store/hub_folder.hpp"

namespace keel {

/// A model as `model.from` and the keys beside it describe it. It holds no weights.
struct ModelSource {
  Value definition;  // the model file's contents
  Value with;        // the folder's parameters, and the spec's on top
  std::optional<LoraSpec> lora;
  Value trained_beside_lora;  // patterns, or null
  /// The config files of the Hugging Face folder that it came from, however many runs ago.
  FileSet hub_files;

  /// At most one of these two is set.
  std::optional<HubFolder> hub;
  std::filesystem::path run;  // a run folder, or one checkpoint
  /// Where to look for a tokenizer; empty for a model file.
  std::filesystem::path folder;

  std::vector<std::string> classes = {};  // a classifier's names for them, if it has any
  Value stored_vocab = {};                // the folder's, if the spec makes the vocabulary larger
};

ModelSource open_model(ModelSpec const& spec);

/// The model that a checkpoint holds, and the text that it keeps of it.
ModelSource saved_model(Checkpoint const& checkpoint);
std::string model_record(ModelSource const& model);

/// The graph, with LoRA applied.
Graph build_model(ModelSource const& model, std::int64_t batch, std::optional<std::int64_t> seq,
                  DType precision, Catalog const& catalog);

/// Collective. Null for a model file. Parameters that the result lacks are to be initialised: those
/// that match `fresh`, and a new LoRA's. Any other that is missing or has another shape is an
/// InputError.
std::unique_ptr<TensorSource> open_weights(ModelSource const& model, Graph const& graph,
                                           Value const& fresh, World const& world);

}  // namespace keel
