#pragma once

#include "../support/trainer.hpp"

namespace keel::test {

/// A feature joins the sweep with a case in the suite mpi.layout_sweep, in any file:
///   sweep({.families = {"llama", "mixtral"}, .overrides = {"model.lora={rank: 3}"}});
struct Sweep {
  /// Shipped models. Each entry gets one seeded choice of sizes, optimizer, precision and layouts.
  std::vector<std::string> families;
  /// Over the experiment that was drawn.
  std::vector<std::string> overrides = {};
  /// For what overrides cannot say, such as examples.
  std::function<void(TrainerSetup& setup, int vocab, int seq_len)> adapt = {};
  /// Under train.same_bits, with AdamW and the layouts that it allows.
  bool same_bits = false;
};

/// Collective. Runs check_same_answer_across, or check_same_bits_across, on each choice. KEEL_SWEEP
/// sets their number, and KEEL_SWEEP_FROM the first.
void sweep(Sweep const& cases);

}  // namespace keel::test
