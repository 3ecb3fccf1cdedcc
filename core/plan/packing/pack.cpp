#include <algorithm>
#include <keel/places.hpp>
#include <map>
#include <numeric>

#include "graph/heads.hpp"
#include "graph/key_value_cache.hpp"
#include "graph/measures.hpp"
#include "graph/operands.hpp"
#include "graph/queries.hpp"
#include "plan/packing/packing.hpp"
#include "spec/catalog.hpp"

namespace keel {
namespace {

/// The nodes that need only the tokens whose labels count: the heads, and whatever comes between
/// them and the last layer.
class CountedPart {
 public:
  explicit CountedPart(Graph const& graph) : graph_(graph), nodes_(graph.nodes.size(), false) {
    for (auto const& head : find_heads(graph)) {
      for (auto const node : head.nodes) nodes_[node] = true;
    }
    extend_backwards();
    if (!is_sound()) nodes_.assign(nodes_.size(), false);
  }

  bool has(std::size_t node) const { return nodes_[node]; }

 private:
  TensorType const& type(TensorId tensor) const { return graph_.tensors[tensor].type; }

  bool is_tokenwise(Node const& node) const {
    return !takes_places(graph_, node) && works_token_by_token(*node.op, site_of(graph_, node), 2);
  }

  /// For each tensor, whether all its tokens are needed, as far as `nodes_` tells.
  std::vector<bool> needed_whole() const {
    std::vector<bool> needed(graph_.tensors.size(), false);
    auto const producers = producers_of(graph_);
    for (auto const& mean : all_means(graph_)) {
      if (nodes_[producers[mean.items]] && mean.count.kind == Count::Kind::labels) continue;
      needed[mean.items] = true;
      if (mean.count.marks >= 0) needed[mean.count.marks] = true;
    }
    return needed;
  }

  void extend_backwards() {
    auto needed = needed_whole();
    auto const is_needed = [&](TensorId tensor) { return needed[tensor]; };
    auto const is_integer = [&](TensorId tensor) { return type(tensor).dtype == DType::i32; };
    for (auto index = graph_.nodes.size(); index-- > 0;) {
      auto const& node = graph_.nodes[index];
      bool const serves_only_heads =
          std::none_of(node.outputs.begin(), node.outputs.end(), is_needed);
      if (node.layer < 0 && serves_only_heads && is_tokenwise(node) &&
          std::none_of(node.inputs.begin(), node.inputs.end(), is_integer)) {
        nodes_[index] = true;
      }
      if (nodes_[index]) continue;
      for (auto const input : node.inputs) needed[input] = true;
    }
    needed_ = std::move(needed);
  }

  /// Its labels are fed in the order of its tokens, so nothing else may read them.
  bool is_sound() const {
    auto const means = all_means(graph_);
    for (std::size_t index = 0; index < graph_.nodes.size(); ++index) {
      auto const& node = graph_.nodes[index];
      if (!nodes_[index]) continue;
      auto const is_foreign = [&](TensorId input) {
        auto const is_its_marks = [&](Mean const& mean) { return mean.count.marks == input; };
        return type(input).dtype == DType::i32 &&
               (needed_[input] || std::none_of(means.begin(), means.end(), is_its_marks));
      };
      auto const is_needed = [&](TensorId output) { return needed_[output]; };
      if (!is_tokenwise(node) || std::any_of(node.inputs.begin(), node.inputs.end(), is_foreign) ||
          std::any_of(node.outputs.begin(), node.outputs.end(), is_needed)) {
        return false;
      }
    }
    auto const producers = producers_of(graph_);
    return std::none_of(means.begin(), means.end(), [&](Mean const& mean) {
      return nodes_[producers[mean.items]] && needed_[mean.count.marks];
    });
  }

  Graph const& graph_;
  std::vector<bool> nodes_;
  std::vector<bool> needed_;
};

class Packer {
 public:
  Packer(Job& job, MeshLayout const& mesh_layout)
      : graph_(job.graph), take_(&job.catalog->ops.at("take_tokens")), counted_(job.graph) {
    packing_.marks = marks_of(graph_);
    packing_.skips = mesh_layout.stages == 1;
    packing_.rows = job.batching.all_ranks / job.batching.per_rank;
    for (int axis = 0; axis < std::ssize(job.mesh.axes); ++axis) {
      if (axis == mesh_layout.stage_axis || job.mesh.axes[axis].layout->splits_batch) continue;
      packing_.grain *= job.mesh.axes[axis].degree;
    }
    for (auto const& tensor : graph_.tensors) {
      if (tensor.type.leading >= 2) packing_.padded_length = tensor.type.shape[1];
      if (tensor.type.leading == 1) packing_.deals = false;
    }
    auto const examples = job.batching.per_rank;
    packing_.capacity =
        round_up(examples * packing_.padded_length, std::lcm(examples, packing_.grain));
  }

  Packing run() && {
    // Rules are asked before their tensors change shape.
    std::vector<bool> takes_first;
    for (auto const& node : graph_.nodes) {
      takes_first.push_back(node.op->reducer &&
                            node.op->reducer->picks_first_token(site_of(graph_, node)));
    }
    reshape_tensors();
    auto nodes = std::exchange(graph_.nodes, {});
    for (std::size_t index = 0; index < nodes.size(); ++index) {
      auto& node = nodes[index];
      if (counted_.has(index)) {
        keep_to_counted(node);
      } else if (takes_first[index]) {
        take_first(node);
      } else if (takes_places(graph_, node)) {
        append_places(node, places(), packing_.padded_length);
      }
      graph_.nodes.push_back(std::move(node));
    }
    for (auto const& mean : all_means(graph_)) {
      if (mean.count.marks >= 0 && length_of(mean.items) == Packing::counted) {
        length_of(mean.count.marks) = Packing::counted;
      }
    }
    for (auto const& input : graph_.inputs) packing_.fed_by.push_back(length_of(input.tensor));
    return std::move(packing_);
  }

 private:
  int& length_of(TensorId tensor) { return packing_.length_of[tensor]; }

  void reshape_tensors() {
    for (auto& tensor : graph_.tensors) {
      bool const has_tokens = tensor.type.leading >= 2;
      packing_.length_of.push_back(has_tokens ? Packing::tokens : -1);
      if (!has_tokens) continue;
      tensor.type.shape[0] = packing_.rows;
      tensor.type.shape[1] = packing_.capacity;
    }
  }

  TensorId add_tensor(Tensor tensor, int length) {
    graph_.tensors.push_back(std::move(tensor));
    packing_.length_of.push_back(length);
    return static_cast<TensorId>(graph_.tensors.size()) - 1;
  }

  /// Adds the input when it is first asked for.
  TensorId input(int& index, Tensor tensor, int length) {
    if (index < 0) {
      index = static_cast<int>(graph_.inputs.size());
      graph_.inputs.push_back({add_tensor(std::move(tensor), length)});
    }
    return graph_.inputs[index].tensor;
  }

  TensorId places() {
    TensorType const type{DType::i32, {packing_.rows, packing_.capacity, place_fields}, 2};
    return input(packing_.places, {"packing/places", type}, Packing::tokens);
  }

  void take_first(Node& node) {
    TensorType const type{DType::i32, {graph_.tensors[node.outputs[0]].type.shape[0]}, 1};
    node.op = take_;
    node.attrs = Value::map({});
    node.inputs.push_back(input(packing_.first_tokens, {"packing/first", type}, -1));
  }

  void keep_to_counted(Node& node) {
    TensorType const type{DType::i32, {packing_.rows, packing_.capacity}, 2};
    auto const indices =
        input(packing_.counted_tokens, {"packing/counted", type}, Packing::counted);
    for (auto& tensor : node.inputs) {
      auto const whole = graph_.tensors[tensor];
      if (length_of(tensor) != Packing::tokens || whole.type.dtype == DType::i32) continue;
      auto const [entry, is_new] = taken_.try_emplace(tensor);
      if (is_new) {
        auto const name = whole.name + "/counted";
        entry->second = add_tensor({name, whole.type}, Packing::counted);
        graph_.nodes.push_back({name,
                                take_,
                                Value::map({}),
                                {tensor, indices},
                                {entry->second},
                                node.tags,
                                node.unit,
                                node.layer});
      }
      tensor = entry->second;
    }
    for (auto const output : node.outputs) length_of(output) = Packing::counted;
  }

  Graph& graph_;
  OpDef const* take_;
  CountedPart counted_;
  Packing packing_;
  std::map<TensorId, TensorId> taken_;  // the counted tokens of a tensor
};

}  // namespace

Packing packing_of_new_tokens(Graph const& graph) {
  auto const most = graph.tensors[graph.inputs.back().tensor].type.shape[1];
  Packing packing{.padded_length = most, .capacity = most};
  for (auto const& tensor : graph.tensors) {
    bool const has_tokens = tensor.type.leading >= 2 && tensor.type.shape[1] == most;
    packing.length_of.push_back(has_tokens ? Packing::tokens : -1);
  }
  for (int index = 0; index < std::ssize(graph.inputs); ++index) {
    packing.fed_by.push_back(packing.length_of[graph.inputs[index].tensor]);
    if (graph.inputs[index].role == InputRole::ids) packing.marks.push_back({index, no_token});
  }
  return packing;
}

Packing pack(Job& job, MeshLayout const& mesh_layout) { return Packer(job, mesh_layout).run(); }

}  // namespace keel
