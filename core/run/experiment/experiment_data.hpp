#pragma once

#include <string>
#include <vector>

#include "data/dataset.hpp"

// Where an experiment's data meets its model.
namespace keel {

class Catalog;
class Experiment;
class World;
struct ModelSource;

/// Why the model cannot be given text, or nothing.
std::string text_objection(DataSpec const& data, ModelSource const& model,
                           ModelInputs const& inputs);
std::string text_objection(Experiment const& experiment);

/// Whether the model gets {"text"} rows. False if the data cannot be read.
bool has_text_rows(Spec const& spec, ModelSource const& model, Catalog const& catalog);

/// The data.seq_len for a spec that leaves it out: one that cuts no row. 0 for a model that has no
/// sequence. It is an InputError if the model cannot take the longest row, or the data has no
/// length.
std::int64_t fitting_seq_len(Spec const& spec, ModelSource const& model, Tokenizer const& tokenizer,
                             Catalog const& catalog);

/// Job::pack, for any build of the model. It works without the data.
bool wants_packing(Spec const& spec, Graph const& graph);

/// The same for Job::share_starts. It may open the data.
bool wants_shared_starts(Experiment const& experiment, Spec const& spec, Graph const& graph);

/// What Experiment::data holds.
Datasets open_experiment_data(Experiment const& experiment);

/// Its lengths and its classes, a line each.
std::vector<std::string> describe_data(Experiment const& experiment);

/// Those lines and the notes, or a line on why they are not known. Reads no large corpus.
std::vector<std::string> describe_data_quickly(Experiment const& experiment);

/// Collective. Tells the user of the data, and throws an InputError if no label counts in all that
/// an evaluation, or with `training` the run, would see.
void check_labels(Experiment const& experiment, bool training, World const& world);

}  // namespace keel
