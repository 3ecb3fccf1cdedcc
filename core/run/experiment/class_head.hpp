#pragma once

#include "run/experiment/model_source.hpp"

namespace keel {

/// Unless the spec chooses one, the model gets the `head` that its objective asks for; without an
/// objective, a classifier's if the rows have one label each. A classifier gets the classes that
/// the labels name, unless its folder has them already.
void choose_head(ModelSource& model, Spec const& spec, Catalog const& catalog);

}  // namespace keel
