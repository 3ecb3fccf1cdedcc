#pragma once

#include "data/rows/row_form.hpp"

namespace keel {

/// Whether a row of this form goes through the chat template.
bool is_conversation(JsonRow const& row, RowForm form);

/// The row as conversation_in takes it: Alpaca and ShareGPT become "messages".
Value conversation_fields(JsonRow const& row, RowForm form);

/// Those fields with only the role and content of each message.
Value without_extras(Value const& fields);

}  // namespace keel
