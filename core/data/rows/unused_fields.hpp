#pragma once

#include <keel/data_row.hpp>

#include "data/rows/field_names.hpp"
#include "data/rows/token_search.hpp"

namespace keel {

/// Refuses a row that has a filled field which was not ticked off, unless that is metadata, is
/// ignored, or only repeats what is in the tokens.
void refuse_unused_fields(DataRow const& row, IgnoredFields const& ignored,
                          TokenSearch const& is_in_tokens);

}  // namespace keel
