#pragma once

#include <keel/tensor.hpp>
#include <keel/value.hpp>
#include <memory>
#include <string>
#include <vector>

namespace keel {

constexpr std::size_t max_columns = 1 << 14;

struct RowField {
  std::string column;  // its name in the file
  Value::Kind kind = Value::Kind::null;
  std::string text = {};
  /// A number, or lists of numbers nested to a regular shape. A table's cell and a named class are
  /// a text too.
  bool numeric = false;
  std::vector<double> numbers = {};
  Shape shape = {};
  /// Lists that hold only numbers take too much room as Values. They have a letter here for each
  /// bracket and for each number's kind, and no `tree`.
  std::string layout = {};
  Value tree = {};  // of all else but a text
  /// The names that the file declares for this column's numbers.
  std::shared_ptr<std::vector<std::string> const> classes = {};
  std::string unreadable = {};  // the type of a part of it that JSON has nothing for

  std::string name = {};  // Keel's; empty if data.columns has put another column in its place
  bool mapped = false;    // a copy under the name that data.columns gives it
  mutable bool used = false;

  /// An empty text, list or map is not.
  bool is_filled() const;
  /// As the file has it.
  Value value(Position const& where) const;
};

/// A row as its reader hands it over. JSON is still to be parsed, which threads can then share.
struct RawRow {
  std::string json;
  Position where;
  std::vector<RowField> fields = {};  // of the other formats
  std::size_t bytes = 0;
  bool in_table = false;  // CSV or TSV, whose cells have no types
};

/// One row of a data file of any format, with its fields under Keel's names. Reading a field ticks
/// it off as used. One that is null counts as absent. In a table, the letter case of a name does
/// not matter, and a cell may hold JSON.
class DataRow {
 public:
  /// `columns` is data.columns. A field whose column the row lacks keeps its own name.
  explicit DataRow(RawRow raw, Value const& columns = {});

  Position const& where() const { return where_; }
  bool in_table() const { return in_table_; }
  /// The file's, in its order, and then those that are mapped.
  std::vector<RowField> const& fields() const { return fields_; }

  // These only look.
  RowField const* find(std::string const& name) const;
  bool has(std::string const& name) const { return find(name) != nullptr; }
  /// Whether the file names it, be it null.
  bool has_column(std::string const& name) const { return lookup(name) != nullptr; }
  bool is_filled(std::string const& name) const;
  /// Whether data.columns found this field's column.
  bool is_mapped(std::string const& name) const;

  // These tick the field off, and throw an InputError if it is of another kind.
  /// These three also throw if it is absent.
  std::string const& text(std::string const& name) const;
  double number(std::string const& name) const;
  RowField const& numbers(std::string const& name) const;
  /// Its contents, which are no text. Null unless it is filled.
  Value value(std::string const& name) const;
  /// For a field that has had its say in another way.
  void tick(std::string const& name) const;

  /// The field's value, or the list or map that its text spells in JSON.
  Value contents(RowField const& field) const;
  /// "it has 'a' and 'b'", for messages.
  std::string describe_fields() const;

 private:
  RowField const* lookup(std::string const& name) const;
  RowField const& take(std::string const& name) const;
  void rename(Value const& columns);

  Position where_;
  bool in_table_;
  std::vector<RowField> fields_;
};

/// Without the blanks that a cell picks up at its ends.
std::string trimmed(std::string_view cell);

}  // namespace keel
