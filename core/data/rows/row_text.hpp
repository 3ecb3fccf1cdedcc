#pragma once

#include <functional>
#include <keel/data_row.hpp>

#include "data/rows/field_names.hpp"

// What the sources need of rows that they do not give to a RowEncoder.
namespace keel {

/// The text of a {"text"} row of a stream. Refuses the row if another of its fields would be lost.
std::string const& document_text(DataRow const& row, IgnoredFields const& ignored);

/// Calls `visit` with the texts that a model may see of a row.
void for_each_text(DataRow const& row, std::function<void(std::string_view)> const& visit);

}  // namespace keel
