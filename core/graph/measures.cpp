#include "graph/measures.hpp"

#include <fmt/core.h>

#include <algorithm>
#include <cmath>
#include <keel/objective.hpp>
#include <map>
#include <set>

#include "graph/queries.hpp"

namespace keel {
namespace {

void append_means(std::vector<Measure> const& measures, std::vector<Mean>& into) {
  for (auto const& measure : measures) {
    for (auto mean : measure.means) {
      mean.factor *= measure.weight;
      into.push_back(mean);
    }
  }
}

class Decomposition {
 public:
  explicit Decomposition(Graph const& graph)
      : graph_(graph), producers_(producers_of(graph)), labelled_(graph.tensors.size(), false) {
    for (auto const& node : graph.nodes) {
      if (node.op->labels_input >= 0) labels_.insert(node.inputs[node.op->labels_input]);
      bool const labelled = node.op->labels_input >= 0 ||
                            std::any_of(node.inputs.begin(), node.inputs.end(),
                                        [&](TensorId input) { return labelled_[input]; });
      for (auto const output : node.outputs) labelled_[output] = labelled;
    }
  }

  std::vector<Mean> run(TensorId whole, bool must_be_labelled) const {
    std::vector<Mean> means;
    // Readers come first, so that a tensor which is used twice is taken apart once.
    std::map<TensorId, double, std::greater<>> open{{whole, 1}};
    for (; !open.empty(); open.erase(open.begin())) {
      auto const [items, factor] = *open.begin();
      if (auto const count = count_of(items)) {
        check({items, *count}, must_be_labelled || items != whole);
        means.insert(means.begin(), {items, *count, factor});
        continue;
      }
      auto const& node = graph_.nodes[producers_[items]];
      if (!node.op->mean_factors) refuse(items, "is made from items that are counted differently");
      auto const factors = node.op->mean_factors(site_of(graph_, node));
      for (std::size_t i = 0; i < node.inputs.size(); ++i) {
        open[node.inputs[i]] += factor * factors.at(i);
      }
    }
    return means;
  }

 private:
  TensorType const& type(TensorId tensor) const { return graph_.tensors[tensor].type; }

  [[noreturn]] void refuse(TensorId items, char const* why) const {
    throw InputError(fmt::format("it is not clear which items of '{}' count: it {}.",
                                 graph_.tensors[items].name, why));
  }

  /// Items that do not count are 0, so a sum for each example needs no labels.
  bool sums_each_example(Node const& node) const {
    if (node.op->mean_factors || type(node.outputs[0]).leading != 1) return false;
    auto const splits = splits_of(*node.op, site_of(graph_, node), 2);
    return std::any_of(splits.begin(), splits.end(),
                       [](Split const& split) { return split.outputs[0] == Placement::partial(); });
  }

  /// Empty unless all that `items` is made from, item by item, counts alike.
  std::optional<Count> count_of(TensorId items) const {
    auto const& shape = type(items).shape;
    std::set<TensorId> upstream{items};
    Count count;
    for (auto index = producers_[items]; index >= 0; --index) {
      auto const& node = graph_.nodes[index];
      auto const feeds_items = [&](TensorId output) { return upstream.contains(output); };
      if (std::none_of(node.outputs.begin(), node.outputs.end(), feeds_items)) continue;
      if (node.op->labels_input >= 0) {
        Count const own{Count::Kind::labels, node.inputs[node.op->labels_input]};
        if (!marks_items(type(own.marks), type(items))) continue;
        if (count.marks >= 0 && count != own) return std::nullopt;
        count = own;
        continue;
      }
      for (auto const input : node.inputs) {
        if (type(input).shape == shape) {
          upstream.insert(input);
        } else if (labelled_[input] && !sums_each_example(node)) {
          return std::nullopt;
        }
      }
    }
    return count;
  }

  void check(Mean const& mean, bool must_be_labelled) const {
    auto const& items = type(mean.items);
    if (items.leading == 0 || producers_[mean.items] < 0) {
      refuse(mean.items, "is added to losses with different labels, but is no loss itself");
    }
    auto const marks_padding = [&](TensorId labels) { return has_tokens(type(labels)); };
    if (must_be_labelled && mean.count.marks < 0 && has_tokens(items) &&
        std::any_of(labels_.begin(), labels_.end(), marks_padding)) {
      refuse(mean.items, "has no labels of its own, and some of its tokens may be padding");
    }
  }

  Graph const& graph_;
  std::vector<int> producers_;
  std::vector<bool> labelled_;  // for each tensor, whether an op with labels leads to it
  std::set<TensorId> labels_;
};

}  // namespace

std::vector<Mean> loss_means(Graph const& graph) {
  std::vector<Mean> means;
  append_means(graph.loss, means);
  return means;
}

std::vector<Mean> all_means(Graph const& graph) {
  auto means = loss_means(graph);
  append_means(graph.metrics, means);
  return means;
}

std::vector<Mean> training_means(Graph const& graph) {
  auto means = loss_means(graph);
  append_means({graph.metrics.begin(), graph.metrics.begin() + graph.logged_metrics}, means);
  return means;
}

bool has_one_count(Graph const& graph) {
  auto const means = loss_means(graph);
  auto const shape = [&](Mean const& mean) { return graph.tensors[mean.items].type.shape; };
  return std::all_of(means.begin(), means.end(), [&](Mean const& mean) {
    return mean.count == means[0].count && shape(mean) == shape(means[0]);
  });
}

std::vector<Mean> means_in(Graph const& graph, TensorId items, bool must_be_labelled) {
  return Decomposition(graph).run(items, must_be_labelled);
}

int language_model_term(Graph const& graph) {
  if (!graph.task->labels_are_tokens) return -1;
  auto const producers = producers_of(graph);
  auto measures = graph.loss;
  measures.insert(measures.end(), graph.metrics.begin(), graph.metrics.end());
  for (int term = 0; term < std::ssize(measures); ++term) {
    auto const& means = measures[term].means;
    if (means.size() == 1 && means[0].factor == 1 &&
        scores_tokens(graph, graph.nodes[producers[means[0].items]])) {
      return term;
    }
  }
  // A loss that is all one term, of a plugin's op perhaps, stands for the language model's.
  bool const is_replaced = graph.objective != nullptr && graph.objective->loss;
  return graph.loss[0].name.empty() && !is_replaced ? 0 : -1;
}

TensorId reference_source(Graph const& graph) {
  auto const input = std::ranges::find(graph.inputs, InputRole::reference, &Input::role);
  return input == graph.inputs.end() ? -1 : input->source;
}

Measured measure(Graph const& graph, std::vector<Total> const& totals) {
  auto next = totals.begin();
  auto const value_of = [&](Measure const& measure) {
    std::optional<double> value;
    std::vector<double> means;
    for (auto const& mean : measure.means) {
      auto const total = *next++;
      if (total.count > 0) value = value.value_or(0) + mean.factor * (total.sum / total.count);
      means.push_back(total.sum / total.count);
    }
    return value && measure.combine != nullptr ? measure.combine(means) : value;
  };
  Measured result;
  std::optional<double> loss;
  for (auto const& term : graph.loss) {
    auto const value = value_of(term);
    if (value) loss = loss.value_or(0) + term.weight * *value;
    result.terms.push_back(value.value_or(NAN));
  }
  result.loss = loss.value_or(NAN);
  for (auto const& metric : graph.metrics) {
    if (next != totals.end()) result.metrics.push_back(value_of(metric).value_or(NAN));
  }
  return result;
}

}  // namespace keel
