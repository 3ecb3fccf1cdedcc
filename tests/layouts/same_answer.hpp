#pragma once

#include "../support/trainer.hpp"

namespace keel::test {

inline std::vector<std::string> const one_plain_rank{"parallel=null", "data.pack=false"};

/// Trains `setup` on one plain rank, and with `layout` on the first `ranks` ranks of the job.
/// Checks that losses, norms, gradients and updates match. Returns both outcomes on rank 0.
struct Pair {
  Outcome plain;
  Outcome parallel;
};
Pair check_same_answer(TrainerSetup const& setup, std::vector<std::string> const& layout, int ranks,
                       int steps = 2);

/// The true gradient of BERT's key bias is zero, so what is computed is rounding alone, in
/// proportion to the queries. With queries of size 1, that can pass 1e-8 of the whole gradient.
Tensors small_queries(int layers, int hidden, int seed = 0);

/// Overrides for the first `ranks` ranks of the job.
struct Layout {
  std::vector<std::string> overrides;
  int ranks = 1;
};

std::string shown(TrainerSetup const& setup, Layout const& layout);

}  // namespace keel::test
