#include "run/tune/unit_costs.hpp"

#include <algorithm>
#include <set>

#include "plan/step/passes.hpp"

namespace keel {
namespace {

class UnitAccountant {
 public:
  UnitAccountant(StepGraph const& step, ShardedJob const& sharded, UnitIndex const& units)
      : step_(step),
        sharded_(sharded),
        coord_(first_coord(sharded.job.mesh.degrees())),
        producers_(step.producers()),
        last_readers_(step.last_readers()),
        leaves_for_(step.tensors.size(), -1),
        is_kept_(step.tensors.size(), false),
        costs_(units.count) {
    int unit = 0;  // nodes that the passes added go with the one before
    for (auto const& node : step.nodes) {
      auto const found = units.of_node.find(node.origin->name);
      if (found != units.of_node.end()) unit = found->second;
      unit_of_.push_back(unit);
    }
    for (TensorId tensor = 0; tensor < std::ssize(step.tensors); ++tensor)
      bytes_.push_back(device_bytes(tensor));
    find_readers_in_other_layers();
  }

  std::vector<UnitCost> run(std::function<NodeTime(StepNode const&)> const& time_of) && {
    std::vector<NodeTime> times;
    times.reserve(step_.nodes.size());
    for (auto const& node : step_.nodes) times.push_back(time_of(node));
    add_seconds(times);
    add_kept();
    add_replays(times);
    add_working_memory();
    return std::move(costs_);
  }

 private:
  int size() const { return static_cast<int>(step_.nodes.size()); }
  UnitCost& cost_at(int node) { return costs_[unit_of_[node]]; }

  /// A model without blocks is one layer.
  int layer_of(int node) const {
    return sharded_.job.graph.layers == 0 ? 0 : step_.nodes[node].origin->layer;
  }

  double device_bytes(TensorId id) const {
    auto const& tensor = step_.tensors[id];
    if (!step_.is_temporary(id) || producers_[id] < 0 || tensor.space != Space::device) return 0;
    auto const shape = box_of(tensor.type.shape, tensor.placements, coord_).shape;
    auto const whole = static_cast<double>(bytes({tensor.type.dtype, shape}));
    auto const token_loop = step_.nodes[producers_[id]].token_loop;
    if (token_loop < 0 || last_readers_[id] < 0 ||
        step_.nodes[last_readers_[id]].token_loop != token_loop)
      return whole;
    auto const tokens = elements({shape.begin(), shape.begin() + tensor.type.leading});
    return whole * static_cast<double>(std::min(tokens, step_.token_loops[token_loop].tokens)) /
           static_cast<double>(tokens);
  }

  /// Traffic overlaps with whatever lies between its start and its first use.
  void add_seconds(std::vector<NodeTime> const& times) {
    std::vector<double> ready(step_.tensors.size(), 0);
    std::map<int, double> free_at;  // by axis
    double now = 0;
    for (int index = 0; index < size(); ++index) {
      auto const& node = step_.nodes[index];
      auto const& [compute, traffic, axis] = times[index];
      auto const before = now;
      for (auto const input : node.inputs) now = std::max(now, ready[input]);
      auto done = now;
      if (axis >= 0) done = free_at[axis] = std::max(now, free_at[axis]) + traffic;
      if (compute > 0) now = done += compute;
      for (auto const output : node.outputs) ready[output] = done;
      (node.in_backward() ? cost_at(index).backward : cost_at(index).forward) += now - before;
    }
  }

  void add_kept() {
    std::set<TensorId> put_off;
    auto const is_weight_gradient = [&](TensorId output) {
      return step_.tensors[output].kind == StepTensor::Kind::parameter_gradient;
    };
    for (int index = 0; index < size(); ++index) {
      auto const& node = step_.nodes[index];
      if (!node.in_backward()) continue;
      bool const can_wait =
          node.token_loop < 0 && std::ranges::all_of(node.outputs, is_weight_gradient);
      for (auto const input : node.inputs) {
        if (can_wait && put_off.insert(input).second) cost_at(index).put_off += bytes_[input];
        auto const producer = producers_[input];
        if (producer < 0 || step_.nodes[producer].in_backward() || is_kept_[input]) continue;
        is_kept_[input] = true;
        keeper_of(input).kept += bytes_[input];
      }
    }
  }

  void find_readers_in_other_layers() {
    for (int index = 0; index < size(); ++index) {
      auto const& node = step_.nodes[index];
      if (node.in_backward() && !node.is_forward_op()) continue;
      for (auto const input : node.inputs) {
        if (producers_[input] >= 0 && layer_of(producers_[input]) != layer_of(index))
          leaves_for_[input] = index;
      }
    }
  }

  /// A layer's input counts for that layer, whose twins have one too.
  UnitCost& keeper_of(TensorId tensor) {
    return cost_at(leaves_for_[tensor] < 0 ? producers_[tensor] : leaves_for_[tensor]);
  }

  void add_replays(std::vector<NodeTime> const& times) {
    auto needed = is_kept_;
    std::map<int, double> replayed;  // by layer
    for (int index = size(); index-- > 0;) {
      auto const& node = step_.nodes[index];
      if (node.in_backward()) continue;
      bool runs_again = false;
      for (auto const output : node.outputs) {
        if (!needed[output]) continue;
        if (layer_of(index) >= 0 && leaves_for_[output] < 0) {
          runs_again = true;
          if (is_kept_[output]) replayed[layer_of(index)] += bytes_[output];
          continue;
        }
        keeper_of(output).least_kept += bytes_[output];
        if (leaves_for_[output] >= 0) keeper_of(output).layer_inputs += bytes_[output];
      }
      if (!runs_again) continue;
      cost_at(index).replay += times[index].compute + times[index].traffic;
      for (auto const input : node.inputs) needed[input] = true;
    }
    if (sharded_.job.graph.layers == 0) return;
    for (int index = 0; index < size(); ++index)
      cost_at(index).replayed = std::max(cost_at(index).replayed, replayed[layer_of(index)]);
  }

  void add_working_memory() {
    double live = 0;
    auto const passing = [&](TensorId tensor) { return is_kept_[tensor] ? 0 : bytes_[tensor]; };
    for (int index = 0; index < size(); ++index) {
      auto const& node = step_.nodes[index];
      for (auto const output : node.outputs) live += passing(output);
      auto const scratch = static_cast<double>(cost_of(node, sharded_, coord_).scratch_bytes);
      cost_at(index).working = std::max(cost_at(index).working, live + scratch);
      for (auto const input : std::set(node.inputs.begin(), node.inputs.end())) {
        if (last_readers_[input] == index) live -= passing(input);
      }
      for (auto const output : node.outputs) {
        if (last_readers_[output] < 0) live -= passing(output);
      }
    }
  }

  StepGraph const& step_;
  ShardedJob const& sharded_;
  MeshCoord coord_;
  std::vector<int> unit_of_;    // for each node
  std::vector<int> producers_;  // for each tensor, like the next four
  std::vector<int> last_readers_;
  std::vector<int> leaves_for_;  // a forward node of another layer that reads it, or -1
  std::vector<bool> is_kept_;
  std::vector<double> bytes_;
  std::vector<UnitCost> costs_;
};

}  // namespace

void UnitCost::add(UnitCost const& other, double times) {
  for (auto const figure : {&UnitCost::forward, &UnitCost::backward, &UnitCost::replay,
                            &UnitCost::kept, &UnitCost::least_kept, &UnitCost::layer_inputs,
                            &UnitCost::replayed, &UnitCost::put_off, &UnitCost::working}) {
    this->*figure += times * other.*figure;
  }
}

std::vector<UnitCost> unit_costs(StepGraph const& step, ShardedJob const& sharded,
                                 UnitIndex const& units,
                                 std::function<NodeTime(StepNode const&)> const& time_of) {
  return UnitAccountant(step, sharded, units).run(time_of);
}

}  // namespace keel
