#pragma once

#include "data/files/data_files.hpp"
#include "data/files/data_row.hpp"
#include "data/model_inputs.hpp"

namespace keel {

enum class RowForm { numbers, messages, completion, text, sharegpt, alpaca };

/// Throws an InputError if the row has no form that suits the model. Of several, it takes one that
/// data.columns asks for, or else the first above.
RowForm form_of(DataRow const& row, ModelInputs const& inputs);

/// Refuses a key of data.columns that is no field, and a column that no row of `files` has.
void check_columns(Value const& columns, Paths const& files, ModelInputs const& inputs);

}  // namespace keel
