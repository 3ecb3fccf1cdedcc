#include <fmt/core.h>
#include <strings.h>

#include <algorithm>
#include <charconv>
#include <keel/data_row.hpp>

#include "base/suggest.hpp"
#include "data/files/row_builder.hpp"
#include "data/files/text_reader.hpp"

namespace keel {
namespace {

using Kind = Value::Kind;

/// A cell is a text, and may also be a number or a list of them.
void read_numbers_in_cell(RowField& cell, Position const& where) {
  auto const text = trimmed(cell.text);
  double number = 0;
  auto const* const end = text.data() + text.size();
  if (auto const parsed = std::from_chars(text.data(), end, number);
      parsed.ec == std::errc() && parsed.ptr == end) {
    cell.numbers = {number};
    cell.numeric = true;
  } else if (text.starts_with('[') &&
             text.find_first_not_of("[]0123456789+-.eE, \r\n") == std::string::npos) {
    RowBuilder builder(where);
    builder.add({Kind::map});
    try {
      walk_json(text, where, builder);
    } catch (InputError const&) {
      return;
    }
    cell.numeric = builder.field().numeric;
    cell.numbers = std::move(builder.field().numbers);
    cell.shape = std::move(builder.field().shape);
  }
}

[[noreturn]] void wrong_kind(DataRow const& row, RowField const& field, char const* wanted) {
  auto const found =
      field.kind == Kind::text ? fmt::format("'{:.40}'", field.text) : describe_json(field.kind);
  throw InputError(row.where(),
                   fmt::format("\"{}\" is {}; it has to be {}.", field.column, found, wanted));
}

}  // namespace

std::string trimmed(std::string_view cell) {
  for (auto before = cell.size() + 1; cell.size() < before;) {
    before = cell.size();
    for (std::string_view const blank : {" ", "\t", "\u00a0", "\ufeff"}) {
      if (cell.starts_with(blank)) cell.remove_prefix(blank.size());
      if (cell.ends_with(blank)) cell.remove_suffix(blank.size());
    }
  }
  return std::string(cell);
}

bool RowField::is_filled() const {
  if (!unreadable.empty()) return true;
  if (kind == Kind::text) return !text.empty();
  if (kind == Kind::list) return layout.empty() || !numbers.empty();
  return kind == Kind::map ? !tree.entries().empty() : kind != Kind::null;
}

Value RowField::value(Position const& where) const {
  if (kind == Kind::text) return text;
  if (layout.empty()) return tree;
  ValueBuilder builder(where);
  unfold_numbers(*this, builder);
  return builder.value();
}

DataRow::DataRow(RawRow raw, Value const& columns)
    : where_(std::move(raw.where)), in_table_(raw.in_table), fields_(std::move(raw.fields)) {
  if (!raw.json.empty()) {
    Passage const json{std::move(raw.json), where_};
    check_utf8(json);
    RowBuilder builder(where_);
    walk_json(json.text, where_, builder);
    fields_ = std::move(builder).fields();
  }
  for (auto& field : fields_) {
    field.name = field.column;
    if (in_table_) read_numbers_in_cell(field, where_);
  }
  rename(columns);
}

RowField const* DataRow::lookup(std::string const& name) const {
  if (name.empty()) return nullptr;
  RowField const* found = nullptr;
  for (auto const& field : fields_) {
    if (field.name == name && (found == nullptr || field.kind != Kind::null)) found = &field;
  }
  if (found != nullptr || !in_table_) return found;
  for (auto const& field : fields_) {
    if (strcasecmp(field.name.c_str(), name.c_str()) != 0) continue;
    if (found != nullptr) return nullptr;
    found = &field;
  }
  return found;
}

void DataRow::rename(Value const& columns) {
  std::vector<RowField> renamed;
  std::vector<std::size_t> replaced;
  for (auto const& [name, column] : columns.entries()) {
    auto const* const source = lookup(column.text());
    if (source == nullptr) continue;
    auto& copy = renamed.emplace_back(*source);
    copy.name = name;
    copy.mapped = true;
    replaced.push_back(source - fields_.data());
    if (auto const* const namesake = lookup(name)) replaced.push_back(namesake - fields_.data());
  }
  for (auto const index : replaced) {
    fields_[index].name.clear();
    fields_[index].used = true;
  }
  std::move(renamed.begin(), renamed.end(), std::back_inserter(fields_));
}

RowField const* DataRow::find(std::string const& name) const {
  auto const* const field = lookup(name);
  bool const is_absent = field == nullptr || (field->kind == Kind::null && !field->is_filled());
  return is_absent ? nullptr : field;
}

bool DataRow::is_filled(std::string const& name) const {
  auto const* const field = find(name);
  return field != nullptr && field->is_filled();
}

bool DataRow::is_mapped(std::string const& name) const {
  auto const* const field = lookup(name);
  return field != nullptr && field->mapped;
}

void DataRow::tick(std::string const& name) const {
  if (auto const* const field = find(name)) field->used = true;
}

RowField const& DataRow::take(std::string const& name) const {
  auto const* const field = find(name);
  if (field == nullptr) {
    throw InputError(
        where_, fmt::format("this row has no \"{}\", or a null one; {}.", name, describe_fields()));
  }
  if (!field->unreadable.empty()) {
    throw InputError(where_, fmt::format("\"{}\" holds Parquet's type {}, which is neither text "
                                         "nor a number. Store it as a string.",
                                         field->column, field->unreadable));
  }
  field->used = true;
  return *field;
}

std::string const& DataRow::text(std::string const& name) const {
  auto const& field = take(name);
  if (field.kind != Kind::text) wrong_kind(*this, field, "a string");
  return field.text;
}

double DataRow::number(std::string const& name) const {
  auto const& field = take(name);
  if (!field.numeric || !field.shape.empty()) wrong_kind(*this, field, "a number");
  return field.numbers.front();
}

RowField const& DataRow::numbers(std::string const& name) const {
  auto const& field = take(name);
  if (field.numeric) return field;
  if (field.kind != Kind::list) wrong_kind(*this, field, "a number or a list of numbers");
  throw InputError(where_, fmt::format("\"{}\" has to hold only numbers, in lists of equal length.",
                                       field.column));
}

Value DataRow::contents(RowField const& field) const {
  auto const start = field.text.find_first_not_of(" \t\r\n");
  if (start != std::string::npos && (field.text[start] == '[' || field.text[start] == '{')) {
    try {
      return json_value(field.text, where_);
    } catch (InputError const&) {
      return field.text;
    }
  }
  return field.value(where_);
}

Value DataRow::value(std::string const& name) const {
  if (!is_filled(name)) return {};
  auto const& field = take(name);
  auto value = contents(field);
  if (value.kind() == Kind::text) wrong_kind(*this, field, "JSON, with double quotes");
  return value;
}

std::string DataRow::describe_fields() const {
  std::vector<std::string> names;
  for (auto const& field : fields_) {
    if (field.kind != Kind::null && !field.mapped)
      names.push_back(fmt::format("\"{:.40}\"", field.column));
  }
  if (names.empty()) return "it has no field with a value";
  return (in_table_ ? "the file's first line, its header, names " : "it has ") +
         listing(names, "and");
}

}  // namespace keel
