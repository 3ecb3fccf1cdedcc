#pragma once

#include <keel/tensor.hpp>
#include <keel/value.hpp>
#include <map>
#include <string>
#include <vector>

#include "data/files/text_reader.hpp"

namespace keel {

struct RowField {
  std::string column;  // its name in the file
  Value::Kind kind = Value::Kind::null;
  std::string text;
  /// A number, or lists of numbers nested to a regular shape. A table's cell may be a text too.
  bool numeric = true;
  std::vector<double> numbers;
  Shape shape;
};

/// One row of a data file, with its fields under Keel's names. One that is null counts as absent.
/// In a table, the letter case of a name does not matter, and a cell may hold JSON.
class JsonRow {
 public:
  /// `columns` is data.columns. A field whose column the row lacks keeps its own name.
  explicit JsonRow(Passage passage, Value const& columns = {});

  Position const& where() const { return passage_.where; }
  bool in_table() const { return passage_.in_table; }
  std::map<std::string, RowField> const& fields() const { return fields_; }

  /// Null if it is absent.
  RowField const* find(std::string const& name) const;
  bool has(std::string const& name) const { return find(name) != nullptr; }
  /// Whether it has something in it: an empty text or list has not.
  bool is_filled(std::string const& name) const;
  /// Whether data.columns found this field's column.
  bool is_mapped(std::string const& name) const;

  /// These throw an InputError if the field is absent or of another kind.
  std::string const& text(std::string const& name) const;
  RowField const& numbers(std::string const& name) const;
  /// A map of those fields that are filled, as they are written.
  Value values(std::vector<std::string> const& names) const;

  /// "it has 'a' and 'b'", for messages.
  std::string describe_fields() const;

 private:
  RowField const& required(std::string const& name) const;
  std::string spelling_of(std::string const& name) const;
  void rename(Value const& columns);

  Passage passage_;
  std::map<std::string, RowField> fields_;
  std::vector<std::string> mapped_;
};

}  // namespace keel
