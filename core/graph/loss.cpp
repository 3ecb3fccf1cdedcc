#include <fmt/core.h>

#include <keel/loss.hpp>
#include <keel/objective.hpp>

#include "graph/measures.hpp"
#include "graph/queries.hpp"

namespace keel {

LossBuilder::LossBuilder(Graph& graph, Catalog const& catalog)
    : GraphRewriter(graph, catalog),
      term_(graph.task->labels_are_tokens ? language_model_term(graph) : 0) {
  if (term_ < 0 || term_ >= std::ssize(graph.loss) || graph.loss[term_].means.size() != 1)
    throw InputError("the model file has to give its task's loss a term of its own.");
  beside_ = graph.nodes[producers_of(graph)[term().items]];
  beside_.name = "objective";
}

TensorId LossBuilder::apply(std::string const& op, std::vector<TensorId> inputs, Value::Map attrs) {
  return emit(beside_, fmt::format("/{}#{}", op, graph().nodes.size()), op, std::move(inputs),
              Value::map(std::move(attrs)))[0];
}

TensorId LossBuilder::token_input(std::string const& name) {
  return add_input({name, type(beside_.outputs[0])});
}

}  // namespace keel
