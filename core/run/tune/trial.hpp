#pragma once

#include <memory>

#include "run/tune/search.hpp"
#include "run/tune/search_space.hpp"

namespace keel {

/// A setting that has been planned and timed.
struct Trial {
  Setting setting;
  Candidate candidate;
  std::int64_t work = 0;  // of planning each stage's first rank once
  /// Kept where a strategy had to search, which would be dear to repeat.
  std::shared_ptr<Compiler const> compiler = {};
};

/// About what it takes to plan and verify a model of so many nodes without a budget.
double work_of_a_trial(std::int64_t nodes, Mesh const& mesh, int micro_batches);

/// Plans settings exactly, and counts the work in instructions.
class TrialPlanner {
 public:
  /// All arguments must outlive it, and it must outlive its trials.
  TrialPlanner(Experiment const& experiment, TuningTask const& task, SearchSpace const& space,
               ExampleSizes const& sizes);

  /// Throws an InputError if it cannot be planned. Both give up once work() is past `limit`.
  std::optional<Trial> plan(Setting const& setting, double limit);
  /// Proves it for all ranks, of which some may need more than a stage's first.
  bool verify(Trial& trial, double limit);

  std::int64_t work() const { return work_; }
  /// About what verify() adds.
  std::int64_t work_to_verify(Trial const& trial) const;

 private:
  std::shared_ptr<Compiler const> compile(Trial const& trial);
  Trial timed(Setting const& setting);

  Experiment const& experiment_;
  TuningTask const& task_;
  SearchSpace const& space_;
  ExampleSizes const& sizes_;
  std::int64_t work_ = 0;
  double limit_ = 0;
};

}  // namespace keel
