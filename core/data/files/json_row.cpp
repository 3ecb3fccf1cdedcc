#include "data/files/json_row.hpp"

#include <fmt/core.h>

#include <algorithm>
#include <charconv>

#include "base/suggest.hpp"
#include "data/files/json_values.hpp"
#include "data/files/json_walk.hpp"
#include "data/files/table_reader.hpp"

namespace keel {
namespace {

using Kind = Value::Kind;

/// Gathers the numbers of one field, for as long as they have a regular shape.
class NumberGatherer : public JsonVisitor {
 public:
  explicit NumberGatherer(RowField& field) : field_(field) {}

  void item(JsonPath path, JsonItem const& item) override {
    if (!field_.numeric) return;
    auto const depth = path.size();
    if (depth > 0) ++lengths_.back();
    auto& shape = field_.shape;
    bool const is_number =
        item.kind == Kind::integer || item.kind == Kind::number || item.kind == Kind::boolean;
    if (item.kind == Kind::list && (depth < shape.size() || field_.numbers.empty())) {
      if (depth == shape.size()) shape.push_back(-1);
      lengths_.push_back(0);
    } else if (is_number && depth == shape.size()) {
      field_.numbers.push_back(item.number);
    } else {
      field_.numeric = false;
    }
  }

  void close(JsonPath path) override {
    if (!field_.numeric) return;
    auto& length = field_.shape[path.size()];
    if (length >= 0 && length != lengths_.back()) field_.numeric = false;
    length = lengths_.back();
    lengths_.pop_back();
  }

 private:
  RowField& field_;
  Shape lengths_;  // of the lists that are open
};

class RowBuilder : public JsonVisitor {
 public:
  RowBuilder(std::map<std::string, RowField>& fields, Position const& where)
      : fields_(fields), where_(where) {}

  void item(JsonPath path, JsonItem const& item) override {
    if (path.empty()) {
      if (item.kind == Kind::map) return;
      throw InputError(
          where_, fmt::format(R"(this row is {}; it has to be an object, as in {{"text": "..."}}.)",
                              describe_json(item.kind)));
    }
    if (path.size() == 1) start_field(path[0].key, item);
    if (numbers_) numbers_->item(path.subspan(1), item);
  }

  void close(JsonPath path) override {
    if (!path.empty() && numbers_) numbers_->close(path.subspan(1));
  }

 private:
  void start_field(std::string const& name, JsonItem const& item) {
    auto& field = fields_[name];
    numbers_.reset();
    if (item.kind == Kind::null && field.kind != Kind::null) return;
    if (field.kind != Kind::null) {
      throw InputError(where_, fmt::format("this row has \"{}\" twice.", name));
    }
    field = {.column = name, .kind = item.kind, .text = std::string(item.text)};
    numbers_.emplace(field);
  }

  std::map<std::string, RowField>& fields_;
  Position const& where_;
  std::optional<NumberGatherer> numbers_;
};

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
             text.find_first_not_of("[]0123456789+-.eE, \n") == std::string::npos) {
    cell.numeric = true;
    NumberGatherer gatherer(cell);
    try {
      walk_json(text, where, gatherer);
    } catch (InputError const&) {
      cell.numeric = false;
    }
  }
}

[[noreturn]] void wrong_kind(JsonRow const& row, RowField const& field, char const* wanted) {
  auto const found =
      row.in_table() ? fmt::format("'{:.40}'", field.text) : describe_json(field.kind);
  throw InputError(row.where(),
                   fmt::format("\"{}\" is {}; it has to be {}.", field.column, found, wanted));
}

}  // namespace

JsonRow::JsonRow(Passage passage, Value const& columns) : passage_(std::move(passage)) {
  check_utf8(passage_);
  RowBuilder builder(fields_, where());
  walk_json(passage_.text, where(), builder);
  if (in_table()) {
    for (auto& cell : fields_) read_numbers_in_cell(cell.second, where());
  }
  rename(columns);
}

std::string JsonRow::spelling_of(std::string const& name) const {
  return in_table() && !fields_.contains(name) ? spelled_as(name, keys_of(fields_)) : name;
}

void JsonRow::rename(Value const& columns) {
  std::map<std::string, RowField> renamed;
  for (auto const& [name, column] : columns.entries()) {
    auto const found = fields_.find(spelling_of(column.text()));
    if (found != fields_.end()) renamed.emplace(name, found->second);
  }
  for (auto const& field : renamed) fields_.erase(field.second.column);
  for (auto& [name, field] : renamed) {
    fields_[name] = std::move(field);
    mapped_.push_back(name);
  }
}

RowField const* JsonRow::find(std::string const& name) const {
  auto const found = fields_.find(spelling_of(name));
  return found == fields_.end() || found->second.kind == Kind::null ? nullptr : &found->second;
}

bool JsonRow::is_filled(std::string const& name) const {
  auto const* const field = find(name);
  if (field == nullptr) return false;
  return field->kind == Kind::text ? !field->text.empty()
                                   : !field->numeric || !field->numbers.empty();
}

bool JsonRow::is_mapped(std::string const& name) const {
  return std::find(mapped_.begin(), mapped_.end(), name) != mapped_.end();
}

RowField const& JsonRow::required(std::string const& name) const {
  if (auto const* const field = find(name)) return *field;
  throw InputError(
      where(), fmt::format("this row has no \"{}\", or a null one; {}.", name, describe_fields()));
}

std::string const& JsonRow::text(std::string const& name) const {
  auto const& field = required(name);
  if (field.kind != Kind::text) wrong_kind(*this, field, "a string");
  return field.text;
}

RowField const& JsonRow::numbers(std::string const& name) const {
  auto const& field = required(name);
  if (field.numeric) return field;
  if (field.kind != Kind::list) wrong_kind(*this, field, "a number or a list of numbers");
  throw InputError(
      where(),
      fmt::format("\"{}\" has to hold only numbers, in lists of equal length.", field.column));
}

Value JsonRow::values(std::vector<std::string> const& names) const {
  std::set<std::string> columns;
  for (auto const& name : names) {
    if (is_filled(name)) columns.insert(required(name).column);
  }
  auto const written = json_value(passage_.text, where(), &columns);
  Value::Map values;
  for (auto const& name : names) {
    if (!is_filled(name)) continue;
    auto const& field = required(name);
    try {
      values.emplace_back(name, in_table() ? json_value(field.text, {}) : written[field.column]);
    } catch (InputError const&) {
      wrong_kind(*this, field, "JSON, with double quotes");
    }
  }
  return Value::map(std::move(values));
}

std::string JsonRow::describe_fields() const {
  std::vector<std::string> names;
  for (auto const& field : fields_) {
    if (field.second.kind != Kind::null)
      names.push_back(fmt::format("\"{:.40}\"", field.second.column));
  }
  if (names.empty()) return "it has no field with a value";
  return (in_table() ? "the file's first line, its header, names " : "it has ") +
         listing(names, "and");
}

}  // namespace keel
