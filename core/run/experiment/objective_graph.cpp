#include "run/experiment/objective_graph.hpp"

#include <fmt/core.h>

#include <algorithm>
#include <keel/loss.hpp>

#include "base/values.hpp"
#include "data/dataset.hpp"
#include "graph/model_file.hpp"

namespace keel {
namespace {

void temper_logits(LossBuilder& loss, double temperature) {
  auto& logits = loss.graph().logits;
  if (logits < 0) throw InputError("the model file names no `logits` to sample from.");
  if (temperature != 1) logits = loss.apply("scale", {logits}, {{"factor", 1 / temperature}});
}

}  // namespace

ModelSource other_model(Spec const& spec, std::string const& option, Catalog const& catalog) {
  return open_model({.from = spec.objective.options[option], .with = Value::map({})}, catalog);
}

bool is_of_other_model(std::string const& parameter) {
  return parameter.starts_with(other_model_prefix);
}

Graph without_other_models(Graph graph) {
  std::erase_if(graph.parameters, [&](Parameter const& one) {
    return is_of_other_model(graph.tensors[one.tensor].name);
  });
  return graph;
}

void require_same_tokenizer(Tokenizer const& own, ModelSource const& other, Value const& named) {
  auto const refuse = [&](char const* fault) {
    throw InputError(named.position(), fmt::format("objective: {} {}", describe(named), fault));
  };
  if (other.folder.empty()) refuse("has no weights. Name a run folder or a Hugging Face model.");
  auto const theirs = choose_tokenizer({}, other.folder);
  // It may have further tokens, which the text never has.
  bool is_same = own.vocab_size() <= theirs.vocab_size();
  for (Token id = 0; is_same && id < own.vocab_size(); ++id)
    is_same = own.decode(Tokens{id}) == theirs.decode(Tokens{id});
  own.release_tables();
  if (!is_same)
    refuse("has another tokenizer than the model that is trained. Choose one with the same.");
}

Graph objective_graph(ModelSource const& model, Spec const& spec, std::int64_t batch,
                      std::optional<std::int64_t> seq, Catalog const& catalog) {
  auto const& task = model_task(model.definition, model.with, catalog);
  auto const& objective = spec.objective.def != nullptr ? *spec.objective.def : task;
  auto const& where = spec.resolved["objective"].key_position();
  if (auto const& needed = objective.task.empty() ? objective.name : objective.task;
      needed != task.name) {
    throw InputError(where,
                     fmt::format("the objective {} needs a model whose `task` is {}, but this "
                                 "one's is {}. Choose another model or objective.",
                                 objective.name, needed, task.name));
  }
  auto const options = spec.objective.def != nullptr ? spec.objective.options
                                                     : resolve(task.options, {}, "objective");
  auto const documents = (objective.read ? objective : task).documents_with(options);
  if (seq) *seq *= documents;
  Graph graph;
  try {
    graph = build_model(model, batch, seq, spec.train.precision, catalog);
  } catch (InputError const& error) {
    if (!seq || documents == 1) throw;
    build_model(model, batch, *seq / documents, spec.train.precision, catalog);
    throw InputError(
        fmt::format("{}\nThe objective {} lays {} texts of up to data.seq_len tokens end "
                    "to end, so the model has to take {}.",
                    error.what(), objective.name, documents, *seq));
  }
  graph.objective = &objective;
  graph.objective_options = options;
  if (!objective.loss && !objective.sample) return graph;
  try {
    auto const load = [&](std::string const& option) {
      return build_model(options[option].is_null() ? model : other_model(spec, option, catalog),
                         batch, seq, spec.train.precision, catalog);
    };
    LossBuilder loss(graph, catalog, load, model.classes);
    if (objective.sample) temper_logits(loss, objective.sample(options).temperature);
    if (objective.loss) objective.loss(loss);
  } catch (InputError const& error) {
    throw InputError(where, fmt::format("objective {}: {}", objective.name, error.what()));
  }
  std::ranges::stable_sort(graph.nodes, {}, &Node::unit);
  return graph;
}

}  // namespace keel
