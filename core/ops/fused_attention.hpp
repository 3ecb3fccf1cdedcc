#pragma once

#include <array>
#include <cstdint>
#include <keel/launch.hpp>
#include <span>
#include <vector>

/// How a GPU's attention is handed to cuDNN, which the planner and the kernel work out alike.
/// A sequence is a padded row or, where there are places, a document.
namespace keel::fused {

// The values of KernelChoice::variant.
constexpr char const* exact = "cudnn";
constexpr char const* fast = "cudnn-fast";
constexpr char const* portable = "portable";

/// One rank's attention, without its data.
struct Problem {
  DType dtype = DType::bf16;
  std::int64_t batch = 0, queries = 0, keys = 0, heads = 0, kv_heads = 0, head_dim = 0;
  std::int64_t longest_document = 0;  // 0 without places
  double scale = 1;
  bool causal = false;
  bool windowed = false;
  bool masked = false;
  std::int64_t stripes = 1;  // if there are several, cuDNN gets one's keys at a time
  bool cached = false;
  double dropout = 0;  // in training
  bool backward = false;
  bool repeatable = true;
  std::int64_t values_narrower_by = 0;  // staging fills them up with zeros
};

KernelChoice choose(Problem const& problem, Target const& target);

/// Bounds on a tile's memory.
struct Budget {
  /// For what has an element for each query and key: Keel's dropout mask, and the scores' gradient
  /// of a backward pass that repeats its bits.
  std::int64_t score_bytes = std::int64_t{512} << 20;
  std::int64_t staged_bytes = std::int64_t{256} << 20;
};

/// What cuDNN gets at a time: some key heads of some sequences, or failing that a band of queries.
struct Tiling {
  /// Whether the tile is copied to scratch, with each sequence padded to one length and without its
  /// hidden keys. cuDNN then sees only lengths, which it supports on every GPU.
  bool staged = false;
  std::int64_t sequences = 0, heads = 0, kv_heads = 0;
  std::int64_t queries = 0, keys = 0;  // of a sequence, with its padding
  std::int64_t band = 0;               // divides `queries`

  bool has_bands() const { return band < queries; }
};

/// With places it does not depend on the number of tokens, so one graph serves every micro-batch.
Tiling tiling_of(Problem const& problem, Budget const& budget = {});

/// A problem with places, once for each of the lengths that its documents are padded to: its own
/// `longest_document` and each document_class below that, in rising order. Any other, once.
std::vector<Problem> by_length(Problem const& problem);

/// Sequences that share a tile. Documents are numbered by falling length.
struct Group {
  std::int64_t first_sequence;
  Problem problem;  // one of by_length
  Tiling tiling;
};

/// `longer` is as StepInfo::longer_documents.
std::vector<Group> groups_of(Problem const& problem, std::int64_t sequences,
                             std::span<std::int64_t const> longer, Budget const& budget = {});

/// Kernels and calls of cuDNN, for rows or documents of the full length.
std::int64_t launch_count(Problem const& problem);

/// Enough for any group.
std::int64_t scratch_bytes(Problem const& problem);

/// Where each part of the scratch begins.
struct ScratchLayout {
  ScratchLayout(Problem const& problem, Tiling const& tiling);

  // These are the same for all groups; see kernels/cuda/attention_tiles.hpp.
  std::int64_t starts, visible, order;
  std::int64_t query_lengths, key_lengths, seed, log_sum, kept, key_sums, query_sums;
  std::array<std::int64_t, 8> staged = {};  // by FusedOperand
  std::int64_t workspace, bytes;
};

}  // namespace keel::fused
