#include <fmt/core.h>

#include <algorithm>
#include <bit>
#include <map>
#include <set>

#include "graph/heads.hpp"
#include "graph/tokens.hpp"
#include "plan/step/passes.hpp"

namespace keel {
namespace {

/// Enough tokens for a product to run at full rate, and more while the logits stay small.
std::int64_t tokens_per_round(Target const& target, std::int64_t features) {
  bool const on_gpu = target.kind == Target::Kind::cuda;
  if (!on_gpu) return std::max<std::int64_t>(256, (1 << 21) / features);
  // A power of two divides the usual batches evenly: 8,192 for GPT-2, and 4,096 for Llama 3.
  return std::max<std::int64_t>(2048, std::bit_floor<std::uint64_t>((1 << 29) / features));
}

std::int64_t features_of(TensorType const& type) {
  return elements({type.shape.begin() + type.leading, type.shape.end()});
}

/// Whether a tensor has the same tokens on each rank as the widest, or none at all.
bool lines_up(StepTensor const& tensor, StepTensor const& widest) {
  auto const leading = widest.type.leading;
  if (tensor.type.leading == 0) return true;
  auto const token_dim = [&](Placement p) { return p.is_split() && p.dim < leading ? p.dim : -1; };
  return tensor.type.leading == leading && tensor.type.extent == widest.type.extent &&
         std::equal(widest.type.shape.begin(), widest.type.shape.begin() + leading,
                    tensor.type.shape.begin()) &&
         std::equal(tensor.placements.begin(), tensor.placements.end(), widest.placements.begin(),
                    [&](Placement a, Placement b) { return token_dim(a) == token_dim(b); });
}

/// Which of a head's nodes go into a loop.
enum class Nodes { all, forward };

/// Finds the nodes of one head that are in no loop yet, and makes them one.
class TokenLoopBuilder {
 public:
  TokenLoopBuilder(StepGraph& step, int head, Nodes which, bool is_reduced)
      : step_(step), producers_(step.producers()), follows_(step.nodes.size(), false) {
    for (auto const& node : step.nodes) {
      bool const is_backward = node.gradient() != nullptr || node.is<work::Seed>();
      bool const is_own =
          is_backward ? which == Nodes::all : node.is<work::Op>() || node.is<work::Tally>();
      inside_.push_back(is_own && node.origin->head == head && node.token_loop < 0);
    }
    add_what_lies_between(is_reduced);
    for (int index = 0; index < size(); ++index) {
      if (step.nodes[index].token_loop >= 0) settled_ = index + 1;
    }
  }

  /// Whether its gradients wait for an op that is not of the head.
  bool spans_other_ops(int head) const {
    for (int index = 0; index < size(); ++index) {
      auto const& node = step_.nodes[index];
      if (inside_[index] && node.is_forward_op() && node.origin->head != head) return true;
    }
    return false;
  }

  /// The widest of those tensors that it makes, or -1 if this plan has none of them.
  TensorId widest_of(std::vector<TensorId> const& candidates) const {
    TensorId widest = -1;
    for (int index = 0; index < size(); ++index) {
      auto const& node = step_.nodes[index];
      if (!inside_[index] || !node.is_forward_op()) continue;
      // A fused product writes another tensor than in the model, but keeps its name.
      auto const is_its_product = [&](TensorId tensor) {
        return step_.tensors[tensor].name == node.origin->name;
      };
      if (std::none_of(candidates.begin(), candidates.end(), is_its_product)) continue;
      auto const made = node.outputs[0];
      if (widest < 0 || features(made) > features(widest)) widest = made;
    }
    return widest;
  }

  /// The first node that cannot run on some of the tokens at a time, or null.
  StepNode const* obstacle(TensorId widest) const {
    auto const& wide = step_.tensors[widest];
    auto const is_misaligned = [&](TensorId id) { return !lines_up(step_.tensors[id], wide); };
    auto const leaves = read_outside();
    for (int index = 0; index < size(); ++index) {
      auto const& node = step_.nodes[index];
      bool const is_elsewhere = node.chunk != step_.nodes[producers_[widest]].chunk;
      if (follows_[index] && (node.token_loop >= 0 || (is_elsewhere && !node.in_backward())))
        return &node;
      if (!inside_[index]) continue;
      // Without tokens it would hold only the last round's share, or count an earlier term again.
      auto const spans_rounds = [&](TensorId output) {
        return step_.is_temporary(output) && step_.tensors[output].type.leading == 0 &&
               (leaves[output] || node.accumulated_output >= 0);
      };
      auto const* const op = node.as<work::Op>();
      bool const mixes_tokens =
          op != nullptr && !splits_by_items(*op->use->def, op->use->site, wide.type.leading);
      bool const runs_elsewhere = is_elsewhere || (node.in_backward() && index < settled_);
      if (wide.type.leading == 0 || mixes_tokens || runs_elsewhere ||
          std::any_of(node.inputs.begin(), node.inputs.end(), is_misaligned) ||
          std::any_of(node.outputs.begin(), node.outputs.end(), is_misaligned) ||
          std::any_of(node.outputs.begin(), node.outputs.end(), spans_rounds)) {
        return &node;
      }
    }
    return nullptr;
  }

  /// Brings its nodes together: after the forward pass, earlier token loops and whatever they need.
  void gather(TokenLoop const& token_loop) {
    bool const trains = step_.nodes.back().in_backward();
    auto const needed = leading_to(inside_);
    std::vector<StepNode> before;
    std::vector<StepNode> within;
    std::vector<StepNode> after;
    for (int index = 0; index < size(); ++index) {
      auto& node = step_.nodes[index];
      if (inside_[index]) node.token_loop = static_cast<int>(step_.token_loops.size());
      bool const is_early =
          !follows_[index] && (needed[index] || !node.in_backward() || index < settled_);
      // In backward, no strategy can recompute them outside the loop.
      if (trains && (inside_[index] || follows_[index])) node.phase = Phase::input_gradient;
      (inside_[index] ? within : (is_early ? before : after)).push_back(std::move(node));
    }
    step_.nodes = std::move(before);
    for (auto* const rest : {&within, &after}) {
      std::move(rest->begin(), rest->end(), std::back_inserter(step_.nodes));
    }
    step_.token_loops.push_back(token_loop);
  }

 private:
  int size() const { return static_cast<int>(step_.nodes.size()); }
  std::int64_t features(TensorId tensor) const { return features_of(step_.tensors[tensor].type); }

  /// Those nodes, and the ones that they need.
  std::vector<bool> leading_to(std::vector<bool> nodes) const {
    for (int index = size(); index-- > 0;) {
      for (auto const input : step_.nodes[index].inputs) {
        if (nodes[index] && producers_[input] >= 0) nodes[producers_[input]] = true;
      }
    }
    return nodes;
  }

  void add_what_lies_between(bool is_reduced) {
    auto const needed = leading_to(inside_);
    for (int index = 0; index < size(); ++index) {
      auto const& node = step_.nodes[index];
      for (auto const input : node.inputs) {
        auto const producer = producers_[input];
        if (producer < 0 || !(inside_[producer] || follows_[producer])) continue;
        // A term of a weight's gradient has to be added before the next round makes another.
        bool const finishes_a_term = inside_[producer] && step_.tensors[input].type.leading == 0 &&
                                     (node.is<work::Convert>() || node.is<work::Reshard>());
        if (needed[index] || finishes_a_term || (!is_reduced && !node.in_backward()))
          inside_[index] = true;
        follows_[index] = is_reduced && !inside_[index];
      }
    }
  }

  std::vector<bool> read_outside() const {
    std::vector<bool> read(step_.tensors.size(), false);
    for (int index = 0; index < size(); ++index) {
      for (auto const input : step_.nodes[index].inputs)
        read[input] = read[input] || !inside_[index];
    }
    return read;
  }

  StepGraph& step_;
  std::vector<int> producers_;
  std::vector<bool> inside_;   // for each node
  std::vector<bool> follows_;  // likewise: it waits for all rounds of a reduced head
  int settled_ = 0;            // the nodes up to the end of the last token loop stay in front
};

/// The heads in the order in which backward reaches them.
std::vector<int> order_of_heads(StepGraph const& step) {
  std::vector<int> order;
  bool const trains = !step.nodes.empty() && step.nodes.back().in_backward();
  for (bool const gradients : {trains, false}) {
    for (auto const& node : step.nodes) {
      auto const head = node.origin->head;
      if (head < 0 || (gradients && node.gradient() == nullptr)) continue;
      if (std::count(order.begin(), order.end(), head) == 0) order.push_back(head);
    }
  }
  return order;
}

/// Gives the gradients of a forward loop's nodes copies of its wide tensors, which replays make
/// just before them.
void replay_wide_tensors(StepGraph& step, int head, int loop) {
  auto const is_its_gradient = [&](StepNode const& node) {
    return node.gradient() != nullptr && node.origin->head == head;
  };
  auto const first = std::ranges::find_if(step.nodes, is_its_gradient);
  std::set<TensorId> wanted;
  for (auto node = first; node != step.nodes.end(); ++node)
    wanted.insert(node->inputs.begin(), node->inputs.end());

  auto const wide = features_of(step.tensors[step.token_loops[loop].widest].type);
  auto const is_missing = [&](TensorId tensor) {
    return wanted.contains(tensor) && features_of(step.tensors[tensor].type) >= wide;
  };
  std::vector<StepNode> replays;
  std::map<TensorId, TensorId> copies;
  for (auto node = std::reverse_iterator(first); node != step.nodes.rend(); ++node) {
    if (node->token_loop != loop || std::ranges::none_of(node->outputs, is_missing)) continue;
    auto& replay = *replays.insert(replays.begin(), *node);
    replay.replay = true;
    replay.token_loop = -1;
    wanted.insert(replay.inputs.begin(), replay.inputs.end());
    for (auto& output : replay.outputs)
      output = copies.emplace(output, step.add_like(output)).first->second;
  }
  for (auto node = step.nodes.insert(first, replays.begin(), replays.end());
       node != step.nodes.end(); ++node) {
    for (auto& input : node->inputs) input = copies.contains(input) ? copies[input] : input;
  }
}

/// Returns whether it made one.
bool make_token_loop(StepGraph& step, ShardedJob const& sharded, int head, Head const& described,
                     Nodes which) {
  TokenLoopBuilder builder(step, head, which, described.is_reduced);
  auto const widest = builder.widest_of(described.widened);
  if (widest < 0) return false;
  auto const& [name, type] = std::tie(step.tensors[widest].name, step.tensors[widest].type);
  auto const tokens = tokens_per_round(sharded.job.target, features_of(type));
  // Rounds are planned from the start of a row, which only the first packed row keeps.
  auto const local =
      box_of(type.shape, step.tensors[widest].placements, first_coord(sharded.job.mesh.degrees()));
  bool const has_moving_rows = type.extent != Extent::fixed && local.shape[0] > 1;
  auto const* const obstacle =
      has_moving_rows ? &step.nodes[step.producers()[widest]] : builder.obstacle(widest);
  if (obstacle == nullptr) {
    builder.gather({widest, tokens});
  } else if (elements(type.shape) > tokens * features_of(type)) {
    step.notes.push_back(
        fmt::format("{} is held whole, {}, since {} cannot run on some of its tokens at a time",
                    name, to_string(type.shape), obstacle->label));
  }
  return obstacle == nullptr;
}

}  // namespace

StepGraph make_token_loops(StepGraph step, ShardedJob const& sharded, Purpose const& purpose) {
  auto const heads = find_heads(sharded.job.graph);
  // Reduced heads go first, since any head's gradients may wait for their sums.
  std::map<int, int> forward_loops;  // by head
  for (auto const head : order_of_heads(step)) {
    if (!heads[head].is_reduced) continue;
    if (!TokenLoopBuilder(step, head, Nodes::all, true).spans_other_ops(head)) {
      make_token_loop(step, sharded, head, heads[head], Nodes::all);
    } else if (make_token_loop(step, sharded, head, heads[head], Nodes::forward)) {
      forward_loops[head] = static_cast<int>(step.token_loops.size()) - 1;
    }
  }
  for (auto const head : order_of_heads(step)) {
    auto const forward = forward_loops.find(head);
    if (forward != forward_loops.end()) replay_wide_tensors(step, head, forward->second);
    if (forward != forward_loops.end() || !(heads[head].is_reduced || purpose.fetches_logits))
      make_token_loop(step, sharded, head, heads[head], Nodes::all);
  }
  return step;
}

}  // namespace keel
