#pragma once

#include "run/experiment/model_source.hpp"

namespace keel {

/// For rows that have one label each. A model whose file classifies under `head: classifier` gets
/// that head, unless the spec chooses. A classifier gets the classes that the labels name, unless
/// its folder has them already.
void name_classes(ModelSource& model, Spec const& spec, Catalog const& catalog);

}  // namespace keel
