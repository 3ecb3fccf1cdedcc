#pragma once

#include <functional>
#include <keel/options.hpp>
#include <keel/tensor.hpp>
#include <string>
#include <vector>

namespace keel {

/// What becomes of a forward tensor, should backward or a replay need it.
struct Fate {
  bool recompute = false;       // the other fields apply only to what is kept
  Space space = Space::device;  // where it waits
  std::string partition = {};   // a mesh axis: if the ranks on it hold copies, each keeps a slice

  bool operator==(Fate const&) const = default;
};

/// One Fate for each of RecomputeProblem::activations.
using RecomputeChoice = std::vector<Fate>;

struct ForwardNode {
  std::string name;
  std::vector<std::string> tags;  // its own and its enclosing blocks'
  int layer = -1;                 // counted over the whole model; -1 outside any block
  double flops = 0;               // of one replay on one rank; 0 for a change of placement
  std::vector<int> inputs;        // indices of activations; weights and data are left out
  std::vector<int> outputs;
};

struct Activation {
  std::string name;
  std::int64_t bytes = 0;  // on one rank, for one micro-batch
  int node = -1;           // its producer; -1 if another pipeline chunk sent it, so it must be kept
  bool read_by_backward = false;
  bool leaves_layer = false;  // forward work outside its producer's layer reads it
};

/// The forward pass of one pipeline stage, in running order.
struct RecomputeProblem {
  Value options;
  std::vector<ForwardNode> nodes;
  std::vector<Activation> activations;
  std::vector<std::string> tags;  // of the whole model
  int layers = 0;                 // likewise
  int stages = 1;
  int chunks_per_stage = 1;
  /// Runs the real later passes: the device bytes of this stage's largest rank. The spec's
  /// `offload` and `partition` are applied on top of the choice, here as in the end.
  std::function<std::int64_t(RecomputeChoice const&)> peak;
  /// The FLOPs that a choice replays for one micro-batch. Much cheaper than `peak`.
  std::function<double(RecomputeChoice const&)> flops;
  /// For each node, the seconds of one replay, traffic included, on the machine profile that an
  /// option names.
  std::function<std::vector<double>(Value const& machine)> seconds = {};
};

/// No choice meets a budget. Of all stages' refusals, the user sees the one that needs the most.
class __attribute__((visibility("default"))) DoesNotFit : public InputError {
 public:
  DoesNotFit(Position const& position, std::string const& message, std::int64_t least_bytes)
      : InputError(position, message), least(least_bytes) {}

  std::int64_t least;
};

struct RecomputeDef {
  std::string name;
  std::string summary = {};
  Options options = {};
  /// Must be deterministic: every rank calls it and they have to agree.
  std::function<RecomputeChoice(RecomputeProblem const&)> choose = {};
};

}  // namespace keel
