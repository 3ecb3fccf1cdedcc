#pragma once

#include "base/packed_bytes.hpp"
#include "run/engine/engine.hpp"
#include "run/experiment/experiment.hpp"
#include "run/train/step_record.hpp"
#include "store/checkpoint.hpp"

namespace keel {

/// Collective. The small files that describe the experiment in each of a job's checkpoints; see
/// also add_job_records. Call it after `resume`.
PackedFiles checkpoint_records(Experiment const& experiment, World const& world);

/// Collective. Gives the engine a checkpoint's state, and returns how far the run had come. It is
/// an InputError if that is of another experiment, unless `accept_changes` and the state fits.
Progress resume(Engine& engine, Experiment const& experiment, Checkpoint const& checkpoint,
                bool accept_changes);

/// Collective. The checkpoint's step, if it was saved before an evaluation that the log lacks.
std::optional<StepRecord> unevaluated_step(Checkpoint const& checkpoint,
                                           std::filesystem::path const& run_dir,
                                           World const& world);

}  // namespace keel
