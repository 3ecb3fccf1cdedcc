#pragma once

#include <keel/graph.hpp>
#include <keel/value.hpp>
#include <string>
#include <vector>

namespace keel {

/// Refuses a pattern of model.fresh that matches neither a parameter nor one of the `stored`
/// tensors that the model would start from.
void check_fresh(Value const& fresh, Graph const& graph, std::vector<std::string> stored = {});

/// Refuses to lose a stored tensor that the model has no place for, unless model.fresh names it.
void check_left_out(Value const& fresh, std::string const& stored, Position const& where);

/// What to do about a parameter that is stored in another shape, or not at all.
std::string advice_on_shape();
std::string advice_on_absence(std::string const& parameter);

}  // namespace keel
