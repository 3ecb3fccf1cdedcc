#pragma once

#include <cstdint>
#include <memory>
#include <string>
#include <vector>

#include "comm/communicator.hpp"
#include "device/device.hpp"
#include "plan/extents.hpp"

namespace keel {

class Catalog;
class Profiler;

/// Walks a plan over the compute, copy and communication streams. Kernels and addresses are bound
/// once, so that a step allocates nothing.
class Scheduler {
 public:
  /// All four must outlive it. Throws if the catalog lacks a kernel.
  Scheduler(Plan const& plan, Catalog const& catalog, Device& device, Communicator& communicator);
  ~Scheduler();
  Scheduler(Scheduler const&) = delete;
  Scheduler& operator=(Scheduler const&) = delete;

  /// For a plan with extents: each micro-batch's lengths in the next steps, and whether it has
  /// anything to do. An iteration of the loop in which none has is left out.
  void set_lengths(std::vector<Lengths> lengths, std::vector<bool> needed);

  /// Runs one step, and returns when all streams are idle. Each kernel's StepInfo::first_example is
  /// `step`'s plus its micro-batch's number times Plan::examples_per_micro_batch.
  void run(StepInfo const& step);
  /// Only instructions [begin, end), which must not cut the loop.
  void run(StepInfo const& step, int begin, int end);

  /// Times every instruction from now on; null stops that.
  void profile_with(Profiler* profiler);

 private:
  struct State;
  std::unique_ptr<State> state_;
};

}  // namespace keel
