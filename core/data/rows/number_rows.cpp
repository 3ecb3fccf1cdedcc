#include "data/rows/number_rows.hpp"

#include "data/rows/class_names.hpp"

namespace keel {
namespace {

/// Of "label" and "labels", the one that is not read is passed over if it says the same, or if
/// data.columns has chosen the other.
void tick_other_label(DataRow const& row, RowField const& read) {
  auto const* const other = row.find(read.name == "labels" ? "label" : "labels");
  if (other == nullptr) return;
  other->used |= read.mapped || (other->numbers == read.numbers && other->text == read.text);
}

}  // namespace

/// Data sets say "label" where models say "labels". A class is no label for a sequence, though.
std::string field_for(DataRow const& row, ModelInput const& input) {
  if (input.name != "labels" || (row.has("labels") && !row.is_mapped("label"))) return input.name;
  bool const fits = input.shape.empty() || (row.has("label") && !row.find("label")->shape.empty());
  return fits ? "label" : input.name;
}

Words read_input(DataRow const& row, ModelInputs const& inputs, ModelInput const& input,
                 std::vector<std::string> const& classes) {
  auto const name = field_for(row, input);
  if (auto const* const label = input.name == "labels" ? row.find(name) : nullptr) {
    tick_other_label(row, *label);
    if (auto const number =
            input.shape.empty() ? class_number(row, *label, classes) : std::nullopt) {
      row.tick(name);
      return checked_words(row, "the number of this class", Words{*number}, input);
    }
  }
  auto const& field = row.numbers(name);
  if (auto const misfit = inputs.misfit(input, field.shape); !misfit.empty()) {
    throw InputError(row.where(), fmt::format("\"{}\" {}.", field.column, misfit));
  }
  return checked_words(row, '"' + field.column + '"', field.numbers, input);
}

}  // namespace keel
