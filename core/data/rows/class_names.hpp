#pragma once

#include <cstdint>
#include <optional>
#include <string>
#include <vector>

namespace keel {

class DataRow;
struct DataSpec;
struct ObjectiveDef;
struct RowField;

struct ClassLabels {
  /// Those that a Parquet file declares, in its order, and then the rest in sorted order. Empty if
  /// the labels are numbers.
  std::vector<std::string> names;
  /// The names, or the highest number and one. 0 unless each row has one class as its label.
  std::int64_t count = 0;
};

/// Of data.train. A name that is one of `known` but for its letter case is spelt as that.
ClassLabels class_labels_in(DataSpec const& data, std::vector<std::string> const& known = {},
                            ObjectiveDef const* task = nullptr);

/// The items of a list of classes, each as if it were a row's one label. A text that is no list of
/// JSON has its classes between commas.
std::vector<RowField> listed_labels(DataRow const& row, RowField const& list);

/// The number of a label that is a name; nothing if the label is a number itself. Throws an
/// InputError if it is none of `classes`.
std::optional<std::int32_t> class_number(DataRow const& row, RowField const& label,
                                         std::vector<std::string> const& classes);

}  // namespace keel
