#pragma once

#include <filesystem>
#include <memory>
#include <optional>

#include "comm/world.hpp"
#include "spec/spec.hpp"
#include "store/base_model.hpp"
#include "store/checkpoint.hpp"
#include "store/hub_folder.hpp"
#include "store/transforms.hpp"

namespace keel {

/// A model as `model.from` and the keys beside it describe it. It holds no weights.
struct ModelSource {
  Value definition;  // the model file's contents
  Value with;        // the folder's parameters, and the spec's on top
  Transforms transforms;
  /// The config files of the Hugging Face folder that it came from, however many runs ago.
  FileSet hub_files;

  /// At most one of these two is set.
  std::optional<HubFolder> hub;
  std::filesystem::path run;  // a run folder, or one checkpoint
  /// Where to look for a tokenizer; empty for a model file.
  std::filesystem::path folder;

  std::vector<std::string> classes = {};  // a classifier's names for them, if it has any
  Value stored_vocab = {};                // the folder's, if the spec makes the vocabulary larger
  Value stored_with = {};                 // `with` without the spec's
  Value stored_length = {};               // a run's data.seq_len
  /// Set if it has a classifier's head that its folder lacks: the parameters that are not loaded.
  Value new_head = {};
  BaseModel base = {};
  std::string hub_name = {};           // set if the weights of `hub` may have yet to be downloaded
  std::filesystem::path adapter = {};  // set if a PEFT adapter goes on top of `hub`
  bool is_resumed = false;             // it is as the checkpoints in output.dir have it
};

/// The file of a shipped model, or the whole folder of one on the Hub, which it downloads if it
/// must. `name` is no path.
std::filesystem::path find_model(std::string const& name);

/// Downloads no weights.
ModelSource open_model(ModelSpec const& spec, Catalog const& catalog);

/// Puts a spec's model.with on top of the model's own.
void set_parameters(ModelSource& model, Value const& with);

/// The `hub` of a model that has one, once its weights are there.
HubFolder const& with_weights(ModelSource const& model);

/// The model that a checkpoint holds, and the text that it keeps of it.
ModelSource saved_model(Checkpoint const& checkpoint);
std::string model_record(ModelSource const& model);

/// The graph, with its transforms applied.
Graph build_model(ModelSource const& model, std::int64_t batch, std::optional<std::int64_t> seq,
                  DType precision, Catalog const& catalog);

/// Those of `parameters` that the model's folder lacks.
std::vector<std::string> not_stored(ModelSource const& model, std::vector<std::string> parameters);

/// Collective. Null for a model file. Parameters that the result lacks are to be initialised: those
/// that match `fresh`, and a new head's or transform's. Any other that is missing or has another
/// shape is an InputError.
std::unique_ptr<TensorSource> open_weights(ModelSource const& model, Graph const& graph,
                                           Value const& fresh, World const& world);

}  // namespace keel
