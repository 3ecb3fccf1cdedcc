#pragma once

#include "data/rows/field_names.hpp"
#include "data/rows/row_form.hpp"

namespace keel {

/// Whether a row of this form goes through the chat template.
bool is_conversation(DataRow const& row, RowForm form);

/// The row as conversation_in takes it: Alpaca and ShareGPT become "messages", and a list of
/// marks beside the messages is shared out among them.
Value conversation_fields(DataRow const& row, RowForm form, IgnoredFields const& ignored);

}  // namespace keel
