#include "data/rows/columns.hpp"

#include <fmt/core.h>

#include <algorithm>

#include "base/suggest.hpp"
#include "data/files/row_reader.hpp"

namespace keel {
namespace {

std::vector<std::string> known_fields(ModelInputs const& inputs) {
  auto fields = inputs.reader != nullptr ? inputs.reader->fields : std::vector<std::string>();
  fields.emplace_back("label");
  for (auto const& input : inputs.all) {
    if (std::count(fields.begin(), fields.end(), input.name) == 0) fields.push_back(input.name);
  }
  return fields;
}

}  // namespace

void check_columns(Value const& columns, Paths const& files, ModelInputs const& inputs) {
  auto const fields = known_fields(inputs);
  for (auto const& [field, column] : columns.entries()) {
    if (std::count(fields.begin(), fields.end(), field) > 0) continue;
    throw InputError(
        column.key_position(),
        fmt::format(
            "data.columns: Keel has no field '{}' for this objective. Its own name comes first, "
            "and then the file's.{}",
            field, suggest(field, fields)));
  }
  auto unseen = keys_of(columns.entries());
  std::string first_row = "there are no rows";
  for (auto const& file : files) {
    if (unseen.empty() || kind_of(file) != FileKind::rows) continue;
    auto const reader = open_rows(file);
    bool first = true;
    for (auto raw = reader->next(); raw && !unseen.empty(); raw = reader->next()) {
      DataRow const row(std::move(*raw), columns);
      if (std::exchange(first, false))
        first_row = to_string(row.where()) + ": " + row.describe_fields();
      std::erase_if(unseen, [&](auto const& field) { return row.is_mapped(field); });
      if (row.in_table()) break;
    }
  }
  if (unseen.empty()) return;
  auto const& column = columns[unseen.front()];
  throw InputError(column.position(), fmt::format("data.columns.{}: no row has \"{}\" ({}).",
                                                  unseen.front(), column.text(), first_row));
}

}  // namespace keel
