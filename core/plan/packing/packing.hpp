#pragma once

#include <array>
#include <keel/launch.hpp>
#include <string>
#include <vector>

#include "plan/sharding/mesh_layout.hpp"
#include "plan/sharding/policy.hpp"

namespace keel {

/// How a job's examples are laid end to end. In its graph, each [batch, seq, ...] has become
/// [rows, capacity, ...], with one row for each rank that has examples of its own. A micro-batch
/// runs on only as much of dimension 1 as it fills.
struct Packing {
  /// What is known only at run time. The first two are sizes of dimension 1.
  /// StepInfo::longer_documents follows them.
  enum Length { tokens, counted, documents, longer_documents };
  using Lengths = std::array<std::int64_t, longer_documents + document_classes>;

  /// An input whose entries other than `idle` mark tokens that matter.
  struct Marks {
    int input = 0;
    std::int32_t idle = 0;
  };

  std::int64_t padded_length = 0;
  std::int64_t rows = 1;
  std::int64_t capacity = 0;
  std::int64_t grain = 1;  // lengths are multiples of this, so that ranks share them evenly
  /// False if the model has tensors with one entry for each example. These then stay in the
  /// micro-batch and on the rank that they would have when padded.
  bool deals = true;
  /// Whether empty micro-batches can be left out. A pipeline needs them all.
  bool skips = false;

  std::vector<int> length_of;  // for each tensor, a Length or -1
  std::vector<int> fed_by;     // the same for each input
  std::vector<Marks> marks;    // no token after an example's last marked one can matter

  // Inputs that follow the model's own, or -1.
  int places = -1;
  int counted_tokens = -1;  // the indices of the tokens that the heads run on
  int first_tokens = -1;    // the index of each example's first token
};

bool has_sequences(Graph const& graph);

/// Why a job has to be padded; empty if packing cannot change its result.
std::string obstacle_to_packing(Job const& job, std::vector<ParameterPolicy> const& policies,
                                MeshLayout const& mesh_layout);

/// The marks that Packing needs, of a graph that has no obstacle.
std::vector<Packing::Marks> marks_of(Graph const& graph);

/// For a graph with a key-value cache, which needs no rewriting: only the tokens that are fed run.
Packing packing_of_new_tokens(Graph const& graph);

/// Rewrites the graph of a job that has no obstacle.
Packing pack(Job& job, MeshLayout const& mesh_layout);

}  // namespace keel
