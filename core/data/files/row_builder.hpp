#pragma once

#include <keel/data_row.hpp>

#include "data/files/json_values.hpp"

namespace keel {

/// Builds a row's fields from its items, whether they come from JSON or from Parquet. The first
/// item is the row itself.
class RowBuilder : public JsonVisitor {
 public:
  explicit RowBuilder(Position const& where) : where_(where), tree_(where) {}

  /// Names the next item, if that is an entry of a map.
  void name(std::string const& key) { key_ = key; }
  /// A scalar, or the start of a list or map.
  void add(JsonItem const& item);
  void end();
  /// The one that the last item belongs to.
  RowField& field() { return fields_.back(); }
  std::vector<RowField> fields() && { return std::move(fields_); }

  void item(JsonPath path, JsonItem const& item) override;
  void close(JsonPath) override { end(); }

 private:
  void start_field(JsonItem const& item);
  void add_to_field(JsonItem const& item);

  Position const& where_;
  std::vector<RowField> fields_;
  std::set<std::string> columns_;
  std::string key_;
  std::size_t depth_ = 0;
  ValueBuilder tree_;
};

/// Gives `builder` the items that a field keeps as its layout and numbers.
void unfold_numbers(RowField const& field, ValueBuilder& builder);

}  // namespace keel
