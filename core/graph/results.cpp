#include "graph/results.hpp"

#include <fmt/core.h>

#include <algorithm>

#include "base/values.hpp"
#include "graph/measures.hpp"
#include "graph/queries.hpp"
#include "graph/syntax.hpp"
#include "ops/inserted.hpp"

namespace keel {
namespace {

constexpr std::size_t most_measures = 64;

class ResultReader {
 public:
  ResultReader(Loading& loading, Names const& names)
      : loading_(loading), graph_(loading.draft.graph), names_(names) {}

  void read_loss(Value const& loss) {
    if (loss.kind() == Value::Kind::map) {
      graph_.loss = read_measures(loss, "loss");
    } else if (auto const items = loading_.top->one_tensor(loss); items != absent) {
      auto const means = inferred_means(per_item(items, loss, "loss"), loss, "loss", false);
      for (auto const& mean : means) {
        auto const name = means.size() == 1 ? "" : graph_.tensors[mean.items].name;
        graph_.loss.push_back({name, {{mean.items, mean.count}}, mean.factor});
      }
    }
    if (graph_.loss.empty()) {
      throw InputError(loss.position(), "loss must name a node that computes something.");
    }
  }

  std::vector<Measure> read_measures(Value const& entries, std::string const& section) {
    std::vector<Measure> measures;
    for (auto const& [name, entry] : entries_of(entries, section.c_str())) {
      check_name(name, entry.key_position(), section == "loss" ? "term" : "metric");
      if (section != "loss" && is_taken_by_the_loss(name)) {
        throw InputError(entry.key_position(),
                         fmt::format("a metric cannot be called '{}'. Rename it.", name));
      }
      if (measures.size() == most_measures) {
        throw InputError(entry.key_position(),
                         fmt::format("this is beyond the limit of {} {}.", most_measures,
                                     section == "loss" ? "terms" : "metrics"));
      }
      auto measure = read_measure(entry, section + "." + name, section == "loss");
      measure.name = name;
      if (!measure.means.empty()) measures.push_back(std::move(measure));
    }
    return measures;
  }

 private:
  bool is_taken_by_the_loss(std::string const& name) const {
    return name == "loss" ||
           std::any_of(graph_.loss.begin(), graph_.loss.end(), [&](Measure const& term) {
             return !term.name.empty() && "loss_" + term.name == name;
           });
  }

  /// Has no means if its node is left out.
  Measure read_measure(Value const& entry, std::string const& where, bool is_term) {
    Options keys = {{.name = "node", .help = "It names the node to average.", .required = true},
                    {"count"}};
    if (is_term) keys.push_back({"weight", OptionType::any, 1});
    if (!is_term)
      keys.push_back({.name = "better", .type = OptionType::text, .choices = {"higher", "lower"}});
    bool const is_map = entry.kind() == Value::Kind::map;
    auto const given = resolve(keys, is_map ? entry : Value::map({{"node", entry}}), where);
    auto const& node = is_map ? given["node"] : entry;
    auto const tensor = loading_.top->one_tensor(node);
    if (tensor == absent) return {};

    auto const items = per_item(tensor, node, where);
    Measure measure;
    measure.means =
        given["count"].is_null()
            ? inferred_means(items, node, where, is_term || (is_map && given["better"].is_null()))
            : std::vector<Mean>{{items, stated_count(given["count"], items, where)}};
    if (is_term) {
      auto const weight = Value::map({{"weight", evaluate(given["weight"], names_)}});
      measure.weight = resolve({{.name = "weight", .type = OptionType::number, .required = true}},
                               weight.at(entry.position()), where)["weight"]
                           .number();
    } else if (!given["better"].is_null()) {
      measure.better = given["better"] == "higher" ? Better::higher : Better::lower;
    }
    return measure;
  }

  std::vector<Mean> inferred_means(TensorId items, Value const& reference, std::string const& where,
                                   bool must_be_labelled) {
    std::vector<Mean> means;
    try {
      means = means_in(graph_, items, must_be_labelled);
    } catch (InputError const& error) {
      throw InputError(
          reference.position(),
          fmt::format("{}: {} Write {} as {{node: NODE, count: LABELS}}, with the input of labels "
                      "or the attention mask that marks its items, or with `count: all`.",
                      where, error.what(),
                      where == "loss" ? "`loss` as a map of terms, and each" : "it"));
    }
    for (auto& mean : means) mean.items = per_item(mean.items, reference, where);
    return means;
  }

  Count stated_count(Value const& reference, TensorId items, std::string const& where) {
    if (reference == "all") return {};
    auto const marks = loading_.top->one_tensor(reference);
    auto const& counted = graph_.tensors[items].type;
    if (marks == absent || !marks_items(graph_.tensors[marks].type, counted)) {
      throw InputError(
          reference.position(),
          fmt::format("{}.count must be `all`, or int32 labels or an attention mask whose shape "
                      "begins {}, which is that of the items.",
                      where, to_string(counted.shape)));
    }
    bool const is_mask = std::any_of(graph_.inputs.begin(), graph_.inputs.end(), [&](Input input) {
      return input.tensor == marks && input.role == InputRole::attention_mask;
    });
    return {is_mask ? Count::Kind::mask : Count::Kind::labels, marks};
  }

  /// The tensor in fp32, if it can be averaged.
  TensorId per_item(TensorId tensor, Value const& reference, std::string const& what) {
    auto const index = producers_of(graph_)[tensor];
    if (index < 0) {
      throw InputError(reference.position(),
                       fmt::format("{} must name a node that computes something.", what));
    }
    auto const type = graph_.tensors[tensor].type;
    if (type.leading == 0 || type.dtype == DType::i32) {
      throw InputError(
          reference.position(),
          fmt::format(
              "{} must be a float for each example or token, batch first, but {} is {} {}{}.", what,
              describe(reference), to_string(type.dtype), to_string(type.shape),
              type.leading == 0 ? " and has no batch" : ""));
    }
    if (type.dtype == DType::f32) return tensor;
    auto const producer = graph_.nodes[index];
    auto const cast = loading_.draft.add_node({.op = &loading_.catalog.ops.at(ops::to_dtype),
                                               .attrs = Value::map({{"dtype", "fp32"}}),
                                               .inputs = {tensor},
                                               .tags = producer.tags,
                                               .unit = producer.unit});
    loading_.draft.name_node(cast, producer.name + "/" + what);
    return graph_.nodes[cast].outputs.front();
  }

  Loading& loading_;
  Graph& graph_;
  Names const& names_;
};

/// What the first term that has such a thing takes as its scores.
TensorId default_logits(Graph const& graph) {
  auto const producers = producers_of(graph);
  for (auto const& mean : loss_means(graph)) {
    auto const scores = scores_of(graph, graph.nodes[producers[mean.items]]);
    if (scores >= 0) return scores;
  }
  return absent;
}

/// Perplexity needs the language model's loss by itself, also where the file only adds it to more.
void measure_language_model(Graph& graph) {
  if (!graph.task->labels_are_tokens) return;
  auto const is_its_loss = [&](Node const& node) { return scores_tokens(graph, node); };
  auto const node = std::find_if(graph.nodes.begin(), graph.nodes.end(), is_its_loss);
  if (node == graph.nodes.end() || !reached_by_gradients(graph)[node->outputs[0]]) return;
  auto const means = all_means(graph);
  auto const is_it = [&](Mean const& mean) { return mean.items == node->outputs[0]; };
  if (std::any_of(means.begin(), means.end(), is_it)) return;
  Count const count{Count::Kind::labels, node->inputs[node->op->labels_input]};
  graph.metrics.push_back({"loss_" + node->name, {{node->outputs[0], count}}});
}

}  // namespace

void read_results(Loading& loading, Value const& model, Names const& names) {
  auto& graph = loading.draft.graph;
  ResultReader reader(loading, names);
  reader.read_loss(model["loss"]);
  graph.metrics = reader.read_measures(model["metrics"], "metrics");
  if (!model["logits"].is_null()) {
    graph.logits = loading.top->one_tensor(model["logits"]);
  } else if (graph.task->causal) {
    graph.logits = default_logits(graph);
  }
  measure_language_model(graph);
}

}  // namespace keel
