#pragma once

#include <string>
#include <vector>

namespace keel {

class JsonRow;
struct DataSpec;
struct RowField;

/// The names that the labels of data.train use, in sorted order. Empty if they are all numbers.
std::vector<std::string> class_names_in(DataSpec const& data);

/// Of a label that is a text.
std::string class_name_in(JsonRow const& row, RowField const& label);

}  // namespace keel
