#pragma once

#include <functional>
#include <keel/format.hpp>
#include <memory>
#include <optional>
#include <string>
#include <vector>

#include "plan/plan.hpp"

namespace keel {

/// A box within a whole tensor.
struct Box {
  Shape offset;
  Shape shape;

  bool operator==(Box const&) const = default;
};

/// Elements [begin, begin + count), in row-major order, of a box of one logical tensor.
struct Shard {
  int parameter = 0;  // index into Graph::parameters
  std::string slot;   // empty for the weight itself, else "<optimizer>.<slot>"
  Shape whole;
  Box box;
  std::int64_t begin = 0;
  std::int64_t count = 0;
  Format format = {};
  Span span;
  /// For an fp32 master: its copy in the parameter's dtype, which has to be written with it.
  std::optional<Span> rounded;
  /// Of all ranks that hold an element, exactly one owns it.
  bool owner = false;
  bool frozen = false;
  /// For a slot: it holds the weights that evaluation and export use.
  bool evaluated = false;
};

/// Visits the stretches of a shard's elements [first, first + count) that are contiguous in the
/// whole tensor. `local` counts from `first`.
void for_each_run(
    Shard const& shard, std::int64_t first, std::int64_t count,
    std::function<void(std::int64_t global, std::int64_t local, std::int64_t length)> const& visit);

/// Host memory that holds one row for each of this rank's examples of a step, in order.
struct HostRows {
  Span span;
  DType dtype = DType::f32;
  std::int64_t row_bytes = 0;
};

struct DecodingMemory;

/// All that one rank needs in order to run.
struct Program {
  /// One for each of the job's purposes, its own first. They work on the same state, and never run
  /// together, so they share the arenas.
  std::vector<Plan> plans;
  ArenaSizes arenas;
  /// Whole MiB of host memory beside them, for this program and its compiler; an estimate.
  std::int64_t bookkeeping = 0;

  std::vector<Shard> state;      // weights and optimizer slots: all that a checkpoint holds
  std::vector<Shard> gradients;  // valid after a step; × StepState::unscale gives the true ones
  DType precision = DType::f32;

  /// In micro-batch m, this rank has the `examples_here` examples from
  /// m × Plan::examples_per_micro_batch + first_example on.
  std::int64_t first_example = 0;
  std::int64_t examples_here = 0;
  int micro_batches = 1;
  bool counts_examples = false;  // true on one of the ranks that share these examples

  std::vector<HostRows> inputs;                          // one for each of Graph::inputs
  std::vector<std::optional<HostRows>> input_gradients;  // scaled like `gradients`
  std::optional<HostRows> logits;                        // written by `predict`

  Span step_state;  // a StepState, on the device
  /// Doubles on the device, complete on every rank after a step: the sum and the count of each
  /// mean of the loss and then of the metrics, and last the squared norm of the gradient.
  Span totals;
  Span counts;                           // `totals` as `count` left them
  std::vector<Span> collective_staging;  // for each mesh axis; empty where there is none
  Span transfer_staging;                 // on the host
  /// Host memory for a copy of the state that this rank owns and trains, to save in the background.
  Span snapshot;
  std::shared_ptr<DecodingMemory const> decoding;  // if it has a plan to decode

  /// The plan of the job's own purpose.
  Plan const& plan() const { return plans.at(0); }
};

}  // namespace keel
