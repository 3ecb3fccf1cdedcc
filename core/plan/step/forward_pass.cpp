#include <algorithm>

#include "graph/heads.hpp"
#include "graph/measures.hpp"
#include "graph/queries.hpp"
#include "plan/sharding/units.hpp"
#include "plan/step/passes.hpp"
#include "plan/step_kernels.hpp"

namespace keel {
namespace {

class ForwardPass {
 public:
  explicit ForwardPass(ShardedJob const& sharded)
      : sharded_(sharded), graph_(sharded.job.graph), producers_(producers_of(graph_)) {
    copy_tensors();
    copy_nodes();
  }

  StepGraph run(Purpose const& purpose) && {
    if (purpose.fetches_logits) fetch_logits();
    auto const means = purpose.means == nullptr ? std::vector<Mean>{} : purpose.means(graph_);
    for (int index = 0; index < std::ssize(means); ++index)
      tally(means[index], index, purpose.only_counts);
    keep_needed();
    return std::move(step_);
  }

 private:
  void copy_tensors() {
    for (auto const& tensor : graph_.tensors) step_.add_tensor({tensor.name, tensor.type});
    for (int index = 0; index < std::ssize(graph_.inputs); ++index) {
      auto& tensor = step_.tensors[graph_.inputs[index].tensor];
      tensor.kind = StepTensor::Kind::input;
      tensor.index = index;
    }
    for (int index = 0; index < std::ssize(graph_.parameters); ++index) {
      auto& tensor = step_.tensors[graph_.parameters[index].tensor];
      tensor.kind = StepTensor::Kind::parameter;
      tensor.index = index;
    }
  }

  void copy_nodes() {
    std::vector<int> head_of(graph_.nodes.size(), -1);
    auto const heads = find_heads(graph_);
    for (int head = 0; head < std::ssize(heads); ++head) {
      for (auto const node : heads[head].nodes) head_of[node] = head;
    }
    auto const run_of =
        sharded_.job.batching.same_bits ? uncut_runs(graph_) : std::vector(graph_.nodes.size(), 0);
    for (std::size_t index = 0; index < graph_.nodes.size(); ++index) {
      auto const& node = graph_.nodes[index];
      OpUse use{node.op, site_of(graph_, node), sharded_.sharding.nodes[index]};
      step_.nodes.push_back({.work = work::Op{std::make_shared<OpUse const>(std::move(use))},
                             .label = node.name,
                             .kernel = node.op->name,
                             .attrs = node.attrs,
                             .inputs = node.inputs,
                             .outputs = node.outputs,
                             .origin = std::make_shared<Origin const>(Origin{
                                 node.name, node.tags, node.layer, head_of[index], run_of[index]}),
                             .chunk = sharded_.mesh_layout.chunk_of_node[index]});
    }
  }

  /// Appends a node that runs where the last of its inputs is made.
  void add_sink(StepNode node, TensorId subject) {
    int last = std::max(0, producers_[subject]);
    auto const origin = step_.nodes[last].origin;
    for (auto const input : node.inputs) {
      if (input < std::ssize(producers_)) last = std::max(last, producers_[input]);
    }
    node.origin = origin;
    node.chunk = step_.nodes[last].chunk;
    step_.nodes.push_back(std::move(node));
  }

  void fetch_logits() {
    auto const logits = graph_.logits;
    if (logits < 0) throw InputError("the model file names no `logits` to sample from.");
    auto const wide = step_.add_like(logits);
    step_.tensors[wide].type.dtype = DType::f32;
    add_sink({work::Convert{}, "logits", step_kernels::convert, {}, {logits}, {wide}}, logits);
    add_sink({.work = work::Fetch{}, .label = "logits", .inputs = {wide}}, logits);
  }

  void tally(Mean const& mean, int index, bool only_counts) {
    auto const marks = mean.count.marks;
    // Where all items count, the number of examples tells how many they are.
    if (only_counts && marks < 0) return;
    auto const name = (index == 0 ? "loss" : graph_.tensors[mean.items].name) + ":total";
    auto const* const kernel = mean.is_largest ? step_kernels::largest : step_kernels::total;
    StepNode node{
        .work = work::Tally{},
        .label = name,
        .kernel = only_counts ? step_kernels::count : kernel,
        .attrs = counting_attrs(graph_, mean),
        .outputs = {step_.add_tensor({name, {DType::f64, {2}}, StepTensor::Kind::total, index})}};
    if (!only_counts) node.inputs.push_back(mean.items);
    if (marks >= 0) node.inputs.push_back(marks);
    add_sink(std::move(node), only_counts ? marks : mean.items);
  }

  void keep_needed() {
    std::vector<bool> needed(step_.tensors.size(), false);
    std::vector<StepNode> kept;
    for (auto node = step_.nodes.rbegin(); node != step_.nodes.rend(); ++node) {
      auto const is_needed = [&](TensorId output) { return needed[output]; };
      if (node->is<work::Op>() && std::ranges::none_of(node->outputs, is_needed)) {
        continue;
      }
      for (auto const input : node->inputs) needed[input] = true;
      kept.push_back(std::move(*node));
    }
    step_.nodes.assign(std::move_iterator(kept.rbegin()), std::move_iterator(kept.rend()));
  }

  ShardedJob const& sharded_;
  Graph const& graph_;
  std::vector<int> producers_;
  StepGraph step_;
};

}  // namespace

Value counting_attrs(Graph const& graph, Mean const& mean) {
  if (mean.count.marks < 0) return Value::map({});
  auto const size = [&](TensorId tensor) { return elements(graph.tensors[tensor].type.shape); };
  return Value::map({{"uncounted", mean.count.kind == Count::Kind::mask ? 0 : ignored_label},
                     {"items_per_mark", size(mean.items) / size(mean.count.marks)}});
}

StepGraph forward_pass(ShardedJob const& sharded, Purpose const& purpose) {
  return ForwardPass(sharded).run(purpose);
}

}  // namespace keel
