#pragma once

#include <memory>
#include <string>
#include <vector>

#include "graph/graph.hpp"
#include "plan/window.hpp"

namespace keel {

struct StepTensor {
  enum class Kind {
    temporary,  // written once, and each micro-batch has its own
    input,
    parameter,
    parameter_gradient,  // any number of nodes add to it
    total,               // likewise: the sum and count of the loss or of a metric
  };
  std::string name;
  TensorType type;  // whole
  Kind kind = Kind::temporary;
  int index = -1;  // which input, parameter or total
  Placements placements = {};
  Space space = Space::device;
};

struct StepNode {
  enum class Kind {
    forward,
    gradient,
    add,      // of two gradients of `subject`
    convert,  // to another dtype, or onto a parameter's gradient
    zeros,    // the gradient of `subject`, which the loss does not depend on
    seed,     // the gradient of `subject`, the loss's items
    total,
    fetch,    // copies to the host the gradient of `subject`, an input; or else the logits
    reshard,  // changes the placement on `axis`
    move,     // to another memory space
  };
  Kind kind = Kind::forward;
  std::string label;
  std::string kernel = {};
  Value attrs = {};
  std::vector<TensorId> inputs = {};
  std::vector<TensorId> outputs = {};
  int origin = 0;  // the node of the model that it works for
  std::shared_ptr<Gradient const> gradient = {};
  TensorId subject = -1;
  int axis = -1;
  /// If set, that output is added onto the last input, which the kernel does not see.
  int accumulated_output = -1;
  int chunk = 0;
  bool backward = false;  // which of its chunk's two segments runs it
  bool replay = false;
  bool in_head = false;  // runs once for each chunk of tokens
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

  TensorId add_tensor(StepTensor tensor) {
    tensors.push_back(std::move(tensor));
    return static_cast<TensorId>(tensors.size()) - 1;
  }

  /// A temporary of the same type and placements.
  TensorId add_like(TensorId tensor) {
    auto const& model = tensors[tensor];
    return add_tensor({.name = model.name, .type = model.type, .placements = model.placements});
  }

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
