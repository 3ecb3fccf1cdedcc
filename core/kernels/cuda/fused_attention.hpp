#pragma once

#include <map>
#include <set>
#include <string>
#include <vector>

#include "kernels/attention.hpp"
#include "kernels/cuda/attention_library.hpp"
#include "ops/fused_attention.hpp"

namespace keel::cuda {

/// What the plan saw of a launch.
fused::Problem planned_problem(Launch const& launch, Attention const& problem, bool backward);

/// The problem against each stripe of keys that it reaches, from the queries' own backwards. Their
/// windows count the stripe's keys.
std::vector<Attention> by_stripe(Attention const& problem);

/// What the library is asked for, for each of its tiles.
FusedShape shape_of(Attention const& problem, fused::Problem const& planned,
                    fused::Tiling const& tiling);

/// The small one on which the library is tried before it gets that.
FusedShape trial_shape(FusedShape const& shape, fused::Tiling const& tiling);

/// Hands attention to a library as the plan chose, once the library has agreed with the portable
/// kernels on a small problem of the same kind.
class FusedAttention {
 public:
  explicit FusedAttention(AttentionLibrary& library, fused::Budget budget = {})
      : library_(library), budget_(budget) {}

  /// False if the portable kernel has to run instead.
  bool run(Launch const& launch, Attention const& problem, bool backward);

 private:
  /// These return why the library cannot be used, or else an empty text.
  std::string run_group(Launch const& launch, Attention const& problem,
                        fused::Group const& group) const;
  std::string try_out(Launch const& launch, FusedShape const& kind) const;

  AttentionLibrary& library_;
  fused::Budget budget_;
  std::map<FusedShape, std::string> refusals_;  // by the shape of the trial
  std::set<std::string> warnings_;
};

}  // namespace keel::cuda
