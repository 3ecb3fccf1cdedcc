#pragma once

#include <keel/examples.hpp>

#include "data/rows/field_names.hpp"

namespace keel {

/// A row's turns, and the answer to them if it has one, as conversation_in takes them. A list of
/// marks beside the messages is shared out among them.
Value conversation_fields(DataRow const& row, Value::List turns, Value::List const& answer,
                          IgnoredFields const& ignored);

}  // namespace keel
