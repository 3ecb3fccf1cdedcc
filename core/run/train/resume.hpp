#pragma once

#include "base/packed_bytes.hpp"
#include "run/train/best.hpp"
#include "run/train/train_step.hpp"
#include "store/checkpoint.hpp"

// What one job of a run leaves for the next, and how that takes it up. All are collective.
namespace keel {

/// The small files that describe the experiment and the job in each checkpoint. Call it after
/// `resume`.
PackedFiles checkpoint_records(Experiment const& experiment, Job const& job, Ranking const& ranking,
                               World const& world);

/// The micro-batch of the stored run, if that had these ranks and this layout. With another, the
/// sums would round otherwise.
std::optional<std::int64_t> earlier_micro_batch(Spec const& spec, World const& world);

/// Gives the run a checkpoint's state and progress. It is an InputError if that is of another
/// experiment, unless the user accepts the changes and the state fits.
void resume(RunState& run, Checkpoint const& checkpoint);

}  // namespace keel
