#pragma once

#include "comm/world.hpp"
#include "run/experiment/experiment.hpp"

// A loss that takes values from a reference model gets them as an input. They are computed before
// the run's own engine is allocated, so the two are never in memory together.
namespace keel {

constexpr char const* reference_file = "reference.bin";  // in a checkpoint

/// Collective. Covers the validation data and, of the training data, what a job that ends at step
/// `steps` draws. What the run in output.dir has kept is not computed again.
void score_with_reference(Experiment const& experiment, std::int64_t steps, World const& world);

/// A line for `keel plan` on the memory of that pass, or nothing. `job` is the training's.
std::string describe_reference(Experiment const& experiment, Job const& job);

/// feed_dataset without the means over the batch. `constants` replace some inputs' one float.
std::int64_t feed_examples(Engine& engine, Dataset const& data, std::int64_t position,
                           std::int64_t examples,
                           std::map<std::size_t, float> const& constants = {});

/// The contents of that file; empty if the loss has no reference.
std::string reference_record(Experiment const& experiment);

}  // namespace keel
