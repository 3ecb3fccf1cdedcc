#pragma once

#include <array>
#include <compare>
#include <cstddef>
#include <cstdint>
#include <keel/half.hpp>
#include <keel/tensor.hpp>
#include <span>
#include <string>

namespace keel::cuda {

/// The tensors of one call. Those up to d_v are [batch, tokens, heads, head_dim].
struct FusedOperand {
  enum Name {
    q,
    k,
    v,
    out,
    d_out,
    d_q,
    d_k,
    d_v,
    // In fp32. Forward writes [batch, queries, heads], and backward reads [batch, heads, queries].
    log_sum,
    query_lengths,  // int32 [batch]
    key_lengths,
    seed,  // int64, for the library's own dropout
    offset,
    kept,  // [batch, heads, queries, keys] in the operands' dtype: 1 or 0, for Keel's dropout
    count
  };

  KEEL_INLINE static bool has_keys(int name) {
    return name == k || name == v || name == d_k || name == d_v;
  }
};

/// In elements.
struct FusedStrides {
  std::int64_t sequence = 0;
  std::int64_t token = 0;

  auto operator<=>(FusedStrides const&) const = default;
};

/// All that the library's choice of a kernel may depend on.
struct FusedShape {
  DType dtype = DType::bf16;
  bool backward = false;
  bool repeatable = true;  // and with `kept` for its dropout
  std::int64_t batch = 0, queries = 0, keys = 0, heads = 0, kv_heads = 0, head_dim = 0;
  float scale = 1;
  bool causal = false;  // the last query lines up with the last key
  std::int64_t window = 0;
  /// If set, the tokens past a sequence's lengths are hidden, and their results undefined.
  bool has_lengths = false;
  float dropout = 0;
  std::array<FusedStrides, FusedOperand::log_sum + 1> strides = {};

  auto operator<=>(FusedShape const&) const = default;
};

using FusedAddresses = std::array<void*, FusedOperand::count>;

struct FusedSupport {
  std::string refusal;  // empty if it has a kernel
  std::int64_t workspace_bytes = 0;
};

/// Someone else's attention kernels.
class AttentionLibrary {
 public:
  virtual ~AttentionLibrary() = default;
  virtual FusedSupport support(FusedShape const& shape) = 0;
  /// For a shape that it supports, on the compute stream.
  virtual void run(FusedShape const& shape, FusedAddresses const& at,
                   std::span<std::byte> workspace) = 0;
};

/// As Target::cudnn. It needs no GPU.
int cudnn_version();

/// cuDNN on this rank's GPU. The first call starts it.
AttentionLibrary& cudnn();

/// What cuDNN would support on the GPU that its serialised device properties describe.
FusedSupport cudnn_support(FusedShape const& shape, std::string const& device, int architecture);

}  // namespace keel::cuda
