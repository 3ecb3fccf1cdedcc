#pragma once

#include <functional>
#include <map>
#include <string>
#include <tuple>

#include "kernels/attention.hpp"

namespace keel::cuda {

/// A library's attention, in either direction. It returns why it cannot run this problem, having
/// written nothing, or else an empty text.
using AttentionLibrary = std::function<std::string(Attention const& problem, bool backward,
                                                   std::span<std::byte> workspace)>;

std::string cudnn_attention(Attention const& problem, bool backward,
                            std::span<std::byte> workspace);

/// Hands attention to a library where that keeps Keel's promises, and once it has agreed with the
/// portable kernels on a small problem of the same kind.
class FusedAttention {
 public:
  /// A repeatable backward pass stores a 16-bit score for each query and key, so it takes only as
  /// many heads at a time as fit in `score_bytes`.
  FusedAttention(AttentionLibrary library, std::int64_t score_bytes)
      : library_(std::move(library)), score_bytes_(score_bytes) {}

  /// False if the portable kernel has to run instead.
  bool run(Launch const& launch, Attention const& problem, bool backward);

 private:
  using Kind = std::tuple<DType, std::int64_t, bool, bool>;  // head size, causal, grouped heads

  std::string try_out(Launch const& launch, Attention const& like) const;
  std::string run_in_slices(Attention const& problem, bool backward,
                            std::span<std::byte> workspace) const;

  AttentionLibrary library_;
  std::int64_t score_bytes_;
  std::map<Kind, bool> trusted_;
  bool warned_ = false;
};

}  // namespace keel::cuda
