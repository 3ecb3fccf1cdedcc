#pragma once

#include <vector>

#include "store/tensor_source.hpp"

namespace keel {

/// Reads the transposes of stored matrices. It keeps a band of one's rows, so that many short reads
/// cost few passes over the file.
class TransposedReader {
 public:
  /// Elements from `first` on of the transposes of `name`, which holds one or more matrices of
  /// `rows` × `columns`.
  void read(TensorSource const& source, std::string const& name, std::int64_t rows,
            std::int64_t columns, std::int64_t first, std::span<float> to);

 private:
  std::string name_;
  std::int64_t first_ = 0;
  std::vector<float> band_;
};

}  // namespace keel
