#pragma once

#include <keel/model_inputs.hpp>

#include "data/files/data_files.hpp"

namespace keel {

/// Refuses a key of data.columns that is no field, and a column that no row of `files` has.
void check_columns(Value const& columns, Paths const& files, ModelInputs const& inputs);

}  // namespace keel
