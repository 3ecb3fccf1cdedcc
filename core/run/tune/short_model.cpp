#include "run/tune/short_model.hpp"

#include <algorithm>
#include <map>
#include <numeric>
#include <tuple>

#include "graph/measures.hpp"
#include "graph/queries.hpp"

namespace keel {
namespace {

class Shortener {
 public:
  explicit Shortener(Graph const& whole)
      : whole_(whole),
        producers_(producers_of(whole)),
        last_readers_(whole.tensors.size(), -1),
        is_frozen_(whole.tensors.size(), false),
        stand_ins_(whole.tensors.size()),
        new_ids_(whole.tensors.size(), -1) {
    for (int node = 0; node < size(); ++node) {
      for (auto const input : whole.nodes[node].inputs) last_readers_[input] = node;
    }
    for (auto const& mean : all_means(whole)) last_readers_[mean.items] = size();
    if (whole.logits >= 0) last_readers_[whole.logits] = size();
    for (auto const& parameter : whole.parameters) is_frozen_[parameter.tensor] = parameter.frozen;
    std::iota(stand_ins_.begin(), stand_ins_.end(), 0);
  }

  ShortModel run() && {
    std::vector<int> twins(whole_.nodes.size());
    std::iota(twins.begin(), twins.end(), 0);
    std::map<Likeness, int> first_like;
    for (int begin = 0, end = 0; begin < size(); begin = end) {
      auto const layer = whole_.nodes[begin].layer;
      while (end < size() && whole_.nodes[end].layer == layer) ++end;
      // The first layer stands for no other: it may need fewer gradients, or other placements.
      if (layer <= 0) continue;
      auto const twin = first_like.try_emplace(likeness_of(begin, end), begin).first->second;
      if (twin != begin && bridge(begin, end))
        std::iota(twins.begin() + begin, twins.begin() + end, twin);
    }
    return {graph_of(twins), twins};
  }

 private:
  /// What decides the cost of each node of a layer.
  using Likeness = std::vector<std::tuple<std::string, double, std::vector<Shape>, std::int64_t>>;

  int size() const { return static_cast<int>(whole_.nodes.size()); }

  Likeness likeness_of(int begin, int end) const {
    Likeness likeness;
    for (int index = begin; index < end; ++index) {
      auto const& node = whole_.nodes[index];
      auto const site = site_of(whole_, node);
      std::vector<Shape> shapes;
      for (auto const& input : site.inputs) shapes.push_back(input.shape);
      likeness.emplace_back(
          node.op->name, count_flops(node.op->flops, site, site.outputs), std::move(shapes),
          std::ranges::count_if(node.inputs, [&](TensorId input) { return is_frozen_[input]; }));
    }
    return likeness;
  }

  /// Lets what enters a layer stand in for what leaves it. False if nothing suits.
  bool bridge(int begin, int end) {
    std::vector<TensorId> entering;
    for (int node = begin; node < end; ++node) {
      for (auto const input : whole_.nodes[node].inputs) {
        bool const enters = producers_[input] >= 0 && producers_[input] < begin;
        if (enters && last_readers_[input] == node) entering.push_back(input);
      }
    }
    std::ranges::sort(entering);
    std::map<TensorId, TensorId> bridges;
    for (int node = begin; node < end; ++node) {
      for (auto const output : whole_.nodes[node].outputs) {
        if (last_readers_[output] < end) continue;
        auto const found = std::ranges::find(entering, whole_.tensors[output].type,
                                             [&](TensorId id) { return whole_.tensors[id].type; });
        if (found == entering.end()) return false;
        bridges[output] = stand_ins_[*found];
        entering.erase(found);
      }
    }
    for (auto const& [output, input] : bridges) stand_ins_[output] = input;
    return true;
  }

  void renumber(TensorId& tensor, Graph& graph) {
    if (tensor < 0) return;
    auto& id = new_ids_[stand_ins_[tensor]];
    if (id < 0) {
      id = static_cast<TensorId>(graph.tensors.size());
      graph.tensors.push_back(whole_.tensors[stand_ins_[tensor]]);
    }
    tensor = id;
  }

  Graph graph_of(std::vector<int> const& twins) {
    auto graph = whole_;
    graph.tensors.clear();
    graph.nodes.clear();
    graph.metrics.clear();
    for (auto& input : graph.inputs) renumber(input.tensor, graph);
    for (int index = 0; index < size(); ++index) {
      if (twins[index] != index) continue;
      auto& node = graph.nodes.emplace_back(whole_.nodes[index]);
      for (auto& input : node.inputs) renumber(input, graph);
      for (auto& output : node.outputs) renumber(output, graph);
    }
    std::erase_if(graph.parameters, [&](auto const& one) { return new_ids_[one.tensor] < 0; });
    for (auto& parameter : graph.parameters) renumber(parameter.tensor, graph);
    for (auto& term : graph.loss) {
      for (auto& mean : term.means) {
        renumber(mean.items, graph);
        renumber(mean.count.marks, graph);
      }
    }
    renumber(graph.logits, graph);
    return graph;
  }

  Graph const& whole_;
  std::vector<int> producers_;  // for each tensor, like all that follow
  std::vector<int> last_readers_;
  std::vector<bool> is_frozen_;
  std::vector<TensorId> stand_ins_;
  std::vector<TensorId> new_ids_;
};

}  // namespace

ShortModel shorten(Graph const& whole) { return Shortener(whole).run(); }

}  // namespace keel
