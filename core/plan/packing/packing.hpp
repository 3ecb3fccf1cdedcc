#pragma once

#include <map>
#include <optional>
#include <string>
#include <vector>

#include "plan/packing/lengths.hpp"
#include "plan/sharding/mesh_layout.hpp"
#include "plan/sharding/policy.hpp"

namespace keel {

/// How a job's examples are laid end to end. In its graph, each [batch, seq, ...] has become
/// [rows, capacity, ...], with one row for each rank that has examples of its own. A micro-batch
/// runs on only as much of dimension 1 as its Extent says.
///
/// On an axis that splits tokens, rank s has the stripe of every n-th token from token s on. Each
/// rank thus gets the same share of every document, window and causal triangle. A row is stored
/// stripe by stripe, so the compiler sees no more than a split of dimension 1.
struct Packing {
  /// An input whose entries other than `idle` mark tokens that matter.
  struct Marks {
    int input = 0;
    std::int32_t idle = 0;
    bool counted = false;  // the heads run on those tokens
  };

  /// The inputs that follow the model's own. Most hold indices of tokens in their row.
  enum class Table {
    places,            // of the stored tokens
    counted,           // where each counted token is stored
    first,             // where each example's first token is stored
    spread,            // which counted token each token of a reducer is
    places_in_order,   // for mixers, if tokens are stored otherwise than in order
    in_order,          // where each of those is stored
    stored,            // which of them each stored token is
    in_order_repeats,  // these two link the entries that name the same stored token
    counted_repeats,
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
  int stripes = 1;
  /// Whether a start that documents of a row share is stored once. Only mixers and reducers then
  /// see Extent::tokens.
  bool shares_starts = false;

  std::vector<Marks> marks;           // no token after an example's last marked one can matter
  std::vector<Extent> input_extents;  // for each input
  std::map<Table, int> tables;        // which input each is
};

/// The axis of several ranks that splits tokens, or null.
MeshAxis const* token_axis(Mesh const& mesh);

/// Why a job has to be padded; empty if packing cannot change its result.
std::string obstacle_to_packing(Job const& job, std::vector<ParameterPolicy> const& policies,
                                MeshLayout const& mesh_layout);

/// Why a shared start has to be computed for each document; empty if it need not. For a graph whose
/// counted tensors have their extent.
std::string obstacle_to_sharing(Graph const& graph);

/// The marks of a graph that has no obstacle, once its tensors have their extents.
std::vector<Packing::Marks> marks_of(Graph const& graph);

/// Rewrites the graph of a job that asks for packing or needs it, or leaves a note of why not.
std::optional<Packing> pack(Job& job, std::vector<ParameterPolicy> const& policies,
                            std::vector<std::string>& notes);

}  // namespace keel
