#pragma once

#include <keel/graph.hpp>

namespace keel {

/// The site's attrs, with names for the optional inputs that it was given by position.
Value with_named_operands(OpDef const& op, OpSite const& site);

}  // namespace keel
