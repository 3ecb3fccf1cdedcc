#pragma once

#include <keel/graph.hpp>
#include <memory>
#include <string>
#include <variant>
#include <vector>

#include "plan/sharding/propagate.hpp"

namespace keel {

struct StepTensor {
  enum class Kind {
    temporary,  // written once, and each micro-batch has its own
    input,
    parameter,
    parameter_gradient,  // any number of nodes add to it
    total,               // likewise: the sum and count of a Mean
    count,               // a Mean's total, as it was counted before the step
  };
  std::string name;
  TensorType type;  // whole
  Kind kind = Kind::temporary;
  int index = -1;  // which input, parameter or Mean
  Placements placements = {};
  Space space = Space::device;
  int use = 0;  // of a parameter's gradient: which of Bucket::uses
};

/// The place in the model that a node works for.
struct Origin {
  std::string name;  // keys its random stream
  std::vector<std::string> tags;
  int layer = -1;
  int head = -1;      // which of find_heads it is in
  int uncut_run = 0;  // under train.same_bits, as uncut_runs says
};

/// An op on certain operands, which a forward node shares with its gradients and replays.
struct OpUse {
  OpDef const* def = nullptr;
  OpSite site;  // whole
  NodePlacements placed;
};

/// What a node can do.
namespace work {

/// An op's kernel, or one of its gradient's.
struct Op {
  std::shared_ptr<OpUse const> use;
  std::shared_ptr<Gradient const> gradient = {};
};
/// Begins the gradient of `subject`: from the loss, or with zeros.
struct Seed {
  TensorId subject = -1;
};
/// Adds two gradients of `subject`.
struct Sum {
  TensorId subject = -1;
};
/// To another dtype, or onto a parameter's gradient.
struct Convert {};
/// Adds to a Mean's total.
struct Tally {};
/// Copies to the host an input's gradient, or else the logits.
struct Fetch {
  int input = -1;
};
/// Changes the placement on one axis.
struct Reshard {
  int axis = -1;
};
/// To another memory space.
struct Move {};

}  // namespace work

struct StepNode {
  std::variant<work::Op, work::Seed, work::Sum, work::Convert, work::Tally, work::Fetch,
               work::Reshard, work::Move>
      work;
  std::string label;
  std::string kernel = {};
  Value attrs = {};
  std::vector<TensorId> inputs = {};
  std::vector<TensorId> outputs = {};
  /// If set, that output is added onto the last input, which the kernel does not see.
  int accumulated_output = -1;
  bool replay = false;

  std::shared_ptr<Origin const> origin = {};
  int chunk = 0;
  Phase phase = Phase::forward;  // when it runs, which for a replay or a token loop is in backward
  int token_loop = -1;           // in StepGraph::token_loops

  template <class Work>
  Work const* as() const {
    return std::get_if<Work>(&work);
  }
  template <class Work>
  bool is() const {
    return std::holds_alternative<Work>(work);
  }
  /// Null unless it is an op's gradient.
  Gradient const* gradient() const {
    return is<work::Op>() ? as<work::Op>()->gradient.get() : nullptr;
  }
  bool is_forward_op() const { return is<work::Op>() && gradient() == nullptr; }
  bool in_backward() const { return phase != Phase::forward; }
  /// Under train.same_bits, only if no other pipeline would have kept them apart.
  bool may_share_a_kernel(StepNode const& other) const {
    return chunk == other.chunk && origin->uncut_run == other.origin->uncut_run;
  }

  /// This node, for the same place in the model and in the same segment as `other`.
  StepNode beside(StepNode const& other) && {
    origin = other.origin;
    chunk = other.chunk;
    phase = other.phase;
    return std::move(*this);
  }
};

/// A run of nodes that loops over the tokens, so that its widest tensors are never whole. Each
/// time round is a "round".
struct TokenLoop {
  TensorId widest = -1;
  std::int64_t tokens = 0;  // in one round, at most
};

/// A tensor that one pipeline chunk hands to another at the end of a segment.
struct Transfer {
  TensorId from = 0;
  TensorId to = 0;
  int from_chunk = 0;
  int to_chunk = 0;
  bool backward = false;
};

/// One micro-batch's work, the same for all ranks of a stage. Its first tensors are the model's.
struct StepGraph {
  std::vector<StepTensor> tensors;
  std::vector<StepNode> nodes;  // in running order, forward before backward
  std::vector<Transfer> transfers;
  std::vector<TokenLoop> token_loops = {};
  std::vector<std::string> notes = {};  // for the user

  TensorId add_tensor(StepTensor tensor) {
    tensors.push_back(std::move(tensor));
    return static_cast<TensorId>(tensors.size()) - 1;
  }

  /// A temporary of the same type and placements.
  TensorId add_like(TensorId tensor) {
    auto model = tensors[tensor];
    model.type.encoding = Encoding::plain;
    return add_tensor({.name = model.name, .type = model.type, .placements = model.placements});
  }

  StepGraph without_nodes() const { return {tensors, {}, transfers, token_loops, notes}; }

  bool is_temporary(TensorId tensor) const {
    return tensors[tensor].kind == StepTensor::Kind::temporary;
  }

  /// For each tensor, the index of the last node that writes it, or -1.
  std::vector<int> producers() const {
    std::vector<int> result(tensors.size(), -1);
    for (int node = 0; node < std::ssize(nodes); ++node) {
      for (auto const output : nodes[node].outputs) result[output] = node;
    }
    return result;
  }

  /// For each tensor, the index of the last node that reads it, or -1. Transfers come after all.
  std::vector<int> last_readers() const {
    std::vector<int> result(tensors.size(), -1);
    for (int node = 0; node < std::ssize(nodes); ++node) {
      for (auto const input : nodes[node].inputs) result[input] = node;
    }
    for (auto const& transfer : transfers) result[transfer.from] = static_cast<int>(nodes.size());
    return result;
  }
};

}  // namespace keel
