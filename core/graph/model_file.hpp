#pragma once

#include <keel/graph.hpp>
#include <optional>

#include "spec/catalog.hpp"

// `model` is a model file as read_yaml gives it.
namespace keel {

struct ModelSettings {
  Value with = {};  // replaces the file's defaults; a name that the file lacks is an error
  std::int64_t batch = 1;
  std::optional<std::int64_t> seq = {};  // a model that uses `seq` is refused without it
  DType precision = DType::f32;
};

/// All of the file's parameters, with `with` applied and expressions worked out.
Value model_parameters(Value const& model, Value const& with);

/// The same as build_graph(...).task, but cheap.
ObjectiveDef const& model_task(Value const& model, Value const& with, Catalog const& catalog);

Graph build_graph(Value const& model, ModelSettings const& settings, Catalog const& catalog);

}  // namespace keel
