#pragma once

#include "spec/catalog.hpp"

namespace keel {

/// A JSON Schema (draft 7) of specs, made from the declarations that read_spec checks against.
Value spec_schema(Catalog const& catalog);

}  // namespace keel
