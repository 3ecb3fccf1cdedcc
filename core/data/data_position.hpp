#pragma once

#include <cstdint>
#include <string>
#include <vector>

namespace keel {

/// How far a run has come in one source. Items are a stream's tokens, or else examples, so neither
/// data.seq_len nor a mix's weights redefine them.
struct SourcePosition {
  std::int64_t epoch = 0;
  std::int64_t items = 0;  // taken in this epoch
  std::int64_t left = 0;   // examples until it ends
  /// The items in each of the pieces that this epoch shuffles: the stride that it began with.
  std::int64_t grain = 1;
  /// Picks its permutations. It stays with the source when a mix's list changes.
  std::int64_t order = 0;

  bool operator==(SourcePosition const&) const = default;
};

/// One part of data.train, as a job reads it.
struct SourceState {
  std::vector<std::string> paths;  // as the spec has them
  std::string contents;            // a digest
  std::string fingerprint;         // also changes with what is held out
  double weight = 1;               // 0 once the mix has dropped it
  bool counts_tokens = false;
  std::int64_t items = 1;     // in an epoch
  std::int64_t examples = 1;  // likewise
  std::int64_t stride = 1;    // items from one example to the next
  SourcePosition position = {};
};

/// Where each source stood when the run had drawn `drawn` examples. From there on, they take turns
/// by their weights. It changes only when a resume changes the data.
struct DataOrigin {
  std::int64_t drawn = 0;
  std::vector<SourceState> sources;  // those that have been dropped come last
};

}  // namespace keel
