#include "run/train/job_record.hpp"

#include "spec/json.hpp"
#include "store/checkpoint.hpp"

namespace keel {

std::optional<std::int64_t> earlier_micro_batch(Spec const& spec, World const& world) {
  std::int64_t found = 0;
  world.together([&] {
    if (world.rank() != 0 || spec.train.micro_batch) return;
    if (stored_record(spec.output.dir, job_file)["ranks"] != Value(world.size())) return;
    auto const earlier = stored_record(spec.output.dir, checkpoint_files::spec);
    bool const is_alike = earlier["parallel"] == spec.resolved["parallel"] &&
                          earlier["train"]["batch"] == spec.resolved["train"]["batch"];
    if (is_alike) found = earlier["train"]["micro_batch"].integer();
  });
  found = world.all_gather(found).front();
  return found > 0 ? std::optional(found) : std::nullopt;
}

void add_job_records(PackedFiles& records, Spec const& spec, Job const& job,
                     Ranking const& ranking) {
  auto const as_run = with_defaults(
      spec.resolved,
      {{"train.micro_batch", spec.train.micro_batch.value_or(job.batching.per_rank)}});
  records[checkpoint_files::spec] = PackedBytes(as_utf8(pretty_json(as_run)) + "\n");
  records[job_file] = PackedBytes(
      as_utf8(pretty_json(Value::map({{"ranks", job.mesh.ranks()},
                                      {"validation", ranking.validation},
                                      {"best", ranking.highest_wins ? "highest" : "lowest"}}))) +
      "\n");
}

std::string describe_defaults(Experiment const& experiment, Job const& job, bool resumes) {
  auto defaults = experiment.defaults();
  if (!experiment.spec().train.micro_batch)
    defaults.push_back({"train.micro_batch", job.batching.per_rank});
  if (defaults.empty()) return {};
  return (resumes ? "defaults of this run: " : "defaults for this job: ") + describe(defaults);
}

}  // namespace keel
