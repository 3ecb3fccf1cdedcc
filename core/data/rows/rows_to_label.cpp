#include "data/rows/rows_to_label.hpp"

#include <fmt/core.h>

#include <set>

#include "base/stop_request.hpp"
#include "base/suggest.hpp"
#include "base/values.hpp"
#include "data/files/row_reader.hpp"
#include "data/rows/columns.hpp"
#include "data/sources/mix.hpp"
#include "spec/json.hpp"

namespace keel {
namespace {

bool starts_with_pairs(Value const& data) {
  try {
    for (auto const& file : files_named_by(data["train"])) {
      if (kind_of(file) != FileKind::rows) continue;
      for (auto& raw : next_rows(*open_rows(file))) {
        if (DataRow(std::move(raw), data["columns"]).is_filled("text_pair")) return true;
      }
    }
  } catch (InputError const&) {
    return false;
  }
  return false;
}

}  // namespace

RowsToLabel::RowsToLabel(Paths files, Value columns, bool needs_pairs, ModelInputs const& inputs)
    : files_(std::move(files)), columns_(std::move(columns)) {
  for (auto const& file : files_) {
    if (kind_of(file) != FileKind::rows) {
      throw InputError({file}, "has to be rows: JSON Lines, CSV, TSV or Parquet.");
    }
    survey(file, needs_pairs, inputs);
  }
  check_columns(columns_, files_, inputs);
}

void RowsToLabel::for_each_in(std::filesystem::path const& file,
                              std::function<void(DataRow const&)> const& visit) const {
  auto const reader = open_rows(file, BlankRows::keep);
  while (auto raw = reader->next()) {
    heed_stop_request();
    visit(DataRow(std::move(*raw), columns_));
  }
}

void RowsToLabel::for_each(std::function<void(DataRow const&)> const& visit) const {
  for (auto const& file : files_) for_each_in(file, visit);
}

void RowsToLabel::survey(std::filesystem::path const& file, bool needs_pairs,
                         ModelInputs const& inputs) {
  int const ids = inputs.find(InputRole::ids);
  auto unseen = keys_of(columns_.entries());
  if (ids >= 0 && inputs.reader != nullptr && inputs.reader->fields.front() == "text" &&
      !has_key(columns_, "text"))
    unseen.emplace_back("text");
  if (needs_pairs && !has_key(columns_, "text_pair")) unseen.emplace_back("text_pair");
  std::set<std::string> known(file_columns_.begin(), file_columns_.end());
  std::string first_row;
  for_each_in(file, [&](DataRow const& row) {
    ++size_;
    if (first_row.empty()) first_row = row.describe_fields();
    bool const has_ids = ids >= 0 && row.has(inputs.all[ids].name);
    std::erase_if(unseen, [&](auto const& name) {
      return has_key(columns_, name) ? row.is_mapped(name) : has_ids || row.has_column(name);
    });
    for (auto const& field : row.fields()) {
      if (!field.mapped && known.insert(field.column).second) file_columns_.push_back(field.column);
    }
    if (known.size() > max_columns) {
      throw InputError(row.where(), fmt::format("the rows have more than {} fields.", max_columns));
    }
  });
  if (first_row.empty()) throw InputError({file}, "has no rows.");
  if (unseen.empty()) return;
  auto const& name = unseen.front();
  throw InputError(
      {file}, fmt::format("has no column \"{}\", which the model needs; {}. If another "
                          "column holds that, pass --column {}=NAME.",
                          has_key(columns_, name) ? columns_[name].text() : name, first_row, name));
}

RowsRecord RowsRecord::of(std::filesystem::path const& folder, Value const& data) {
  auto const record = read_json_if_any(folder / file);
  bool const has_length = !data["seq_len"].is_null();
  if (record.is_null()) return {starts_with_pairs(data), has_length};
  return {record["pairs"] == Value(true), has_length && record["cut"] == Value(true)};
}

std::string RowsRecord::json() const {
  return to_string(Value::map({{"pairs", has_pairs}, {"cut", asks_to_cut}})) + "\n";
}

}  // namespace keel
