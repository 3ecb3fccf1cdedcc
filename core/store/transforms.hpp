#pragma once

#include <keel/graph.hpp>
#include <memory>

#include "spec/catalog.hpp"
#include "store/tensor_source.hpp"

namespace keel {

/// What is done to the graph of a model file.
struct Transforms {
  Value options = Value::map({});  // by name, as in ModelSpec::transforms
  Value fresh = {};                // patterns of parameters that train in full beside them, or null

  bool empty() const { return options.entries().empty(); }
};

/// `definition` is the graph's model file, which knows Transformers' names for its weights.
Graph transformed(Graph graph, Transforms const& transforms, Value const& definition,
                  Catalog const& catalog);

/// Whether it trains parameters of a transform beside frozen ones.
bool has_adapters(Graph const& graph);

/// The weights with which `graph` does what it does with `transforms` and `weights`, which must
/// outlive them. Refuses a transform that cannot be merged, and a parameter that `weights` lack.
std::unique_ptr<TensorSource> merged_weights(TensorSource const& weights, Graph graph,
                                             Transforms const& transforms, Value const& definition,
                                             Catalog const& catalog);

/// Refuses a parameter of the graph that `weights` do not have in its shape.
void require_parameters(TensorSource const& weights, Graph const& graph);

/// All of a tensor; nothing if there is none of that name.
std::vector<float> read_whole(TensorSource const& weights, std::string const& name);

}  // namespace keel
