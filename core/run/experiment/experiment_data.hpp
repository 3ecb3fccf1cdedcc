#pragma once

#include <string>
#include <vector>

#include "data/dataset.hpp"

// Where an experiment's data meets its model.
namespace keel {

class Experiment;
class World;
struct ModelSource;

/// Gives a classifier the classes that its labels name, unless its folder has them already.
void name_classes(ModelSource& model, Spec const& spec);

/// Why the model cannot be given text, or nothing.
std::string text_objection(Experiment const& experiment);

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
