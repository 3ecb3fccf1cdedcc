#pragma once

#include "run/experiment/model_source.hpp"

namespace keel {

class Tokenizer;

/// The model with the spec's objective, or else with its own task as that. `seq` is data.seq_len.
Graph objective_graph(ModelSource const& model, Spec const& spec, std::int64_t batch,
                      std::optional<std::int64_t> seq, Catalog const& catalog);

/// The model that one of the objective's options names.
ModelSource other_model(Spec const& spec, std::string const& option, Catalog const& catalog);
/// Refuses such a model unless it has weights, and they know the same tokens.
void require_same_tokenizer(Tokenizer const& own, ModelSource const& other, Value const& named);

/// Whether a parameter came with LossBuilder::add_model.
bool is_of_other_model(std::string const& parameter);
/// Without those parameters.
Graph without_other_models(Graph graph);

}  // namespace keel
