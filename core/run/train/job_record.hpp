#pragma once

#include "base/file.hpp"
#include "base/packed_bytes.hpp"
#include "comm/world.hpp"
#include "run/experiment/experiment.hpp"
#include "run/train/best.hpp"

// What a job chose for itself, as it tells the user and the next job.
namespace keel {

/// Collective. The micro-batch of the stored run, if that had these ranks and this layout. With
/// another, the sums would round otherwise.
std::optional<std::int64_t> earlier_micro_batch(Spec const& spec, World const& world);

/// Adds the spec as it runs, with its micro-batch, and job.json.
void add_job_records(PackedFiles& records, Spec const& spec, Job const& job,
                     Ranking const& ranking);

/// A line with every value that the spec left open.
std::string describe_defaults(Experiment const& experiment, Job const& job, bool resumes);

}  // namespace keel
