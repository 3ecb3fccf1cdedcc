#pragma once

#include <keel/tensor.hpp>
#include <keel/value.hpp>
#include <map>
#include <string>
#include <vector>

#include "data/chat.hpp"
#include "data/files/text_reader.hpp"

namespace keel {

struct RowField {
  Value::Kind kind = Value::Kind::null;
  std::string text;
  /// A number, or lists of numbers nested to a regular shape.
  bool numeric = true;
  std::vector<double> numbers;
  Shape shape;
};

/// One JSON object of a data file. A field that is null counts as absent.
struct JsonRow {
  Position where;
  std::map<std::string, RowField> fields;
  std::vector<Message> messages;
  std::string messages_fault;  // why "messages" is no conversation, if it is not

  bool has(std::string const& name) const { return fields.contains(name); }
  /// These throw an InputError if the field is absent or of another kind.
  std::string const& text(std::string const& name) const;
  RowField const& numbers(std::string const& name) const;
  std::vector<Message> const& conversation() const;

  /// "it has 'a' and 'b'", for messages.
  std::string describe_fields() const;
};

JsonRow parse_row(Passage const& passage);

}  // namespace keel
