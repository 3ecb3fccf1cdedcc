#pragma once

#include <keel/graph.hpp>
#include <memory>

#include "graph/decoding_sizes.hpp"
#include "plan/mesh.hpp"
#include "plan/program.hpp"
#include "plan/purpose.hpp"
#include "plan/sharding/pipeline_schedule.hpp"

namespace keel {

struct Packing;

/// All that a plan depends on.
struct Job {
  Catalog const* catalog = nullptr;
  Graph graph;  // built for batching.all_ranks examples
  Mesh mesh;
  Batching batching;
  DType precision = DType::f32;
  OptimizerSpec optimizer;
  RecomputeSpec recompute;
  Target target;
  Purpose purpose = Purpose::train;
  bool snapshot = false;  // whether to make room for Program::snapshot
  bool pack = false;      // whether to lay examples end to end, if that cannot change the result
  bool share_starts = false;  // likewise, whether to compute once what packed documents begin with
  std::vector<Purpose> other_purposes = {};  // each gets a plan too
  Decoding decoding = {};

  /// Its own first. Training brings `evaluate`, and `count` if the loss needs it. Slots for
  /// decoding bring `decode`.
  std::vector<Purpose> purposes() const;
  bool fetches_logits() const;
};

/// How many plans a process that has the host to itself should make at once.
int plans_for_all_cores();

/// Plans a job for any of its ranks, sharing the work that they have in common.
class Compiler {
 public:
  /// Is told the length of each plan that is made, as a measure of work. It may throw.
  using Meter = std::function<void(std::int64_t instructions)>;

  /// Sees one rank's program, on the caller's thread.
  using Inspect = std::function<void(int rank, Program const&)>;

  /// Above 1, `plans_at_once` takes as many threads and that much more memory, and changes nothing
  /// else.
  explicit Compiler(Job job, Meter meter = {}, int plans_at_once = 1);
  ~Compiler();
  Compiler(Compiler const&) = delete;
  Compiler& operator=(Compiler const&) = delete;

  Job const& job() const;
  /// Throws unless it can prove that no stream touches memory that another is using.
  Program program(int rank) const;
  /// Programs with only the plan of the job's own purpose: to time and to size, not to run.
  void sketch(std::vector<int> const& ranks, Inspect const& inspect) const;

  /// For each rank, the lowest one whose instructions are alike.
  std::vector<int> const& representatives() const;

  /// Proves that all ranks' communication matches and cannot deadlock, or throws. `inspect` sees
  /// each representative's program.
  void verify(Inspect const& inspect = {}) const;

  /// The model's own FLOPs for a step, and what recompute adds, over all ranks.
  double flops() const;
  double recompute_flops() const;

  /// The mesh axis that makes pipeline stages, or -1.
  int stage_axis() const;
  /// In FLOPs of each stage's first rank.
  PipelineSchedule schedule() const;
  /// Null if the examples are padded.
  Packing const* packing() const;
  /// For the user: where the plan is slower or larger than might be expected, and why.
  std::vector<std::string> notes() const;

  struct Placed {
    std::string tensor;
    std::vector<Placement> placements;  // for each mesh axis
  };
  /// What was pinned or inferred for each input, parameter and forward tensor.
  std::vector<Placed> placements() const;

 private:
  struct Shared;
  std::unique_ptr<Shared> shared_;
};

}  // namespace keel
