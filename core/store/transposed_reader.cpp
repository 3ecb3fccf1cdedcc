#include "store/transposed_reader.hpp"

#include <algorithm>

namespace keel {

void TransposedReader::read(TensorSource const& source, std::string const& name, std::int64_t rows,
                            std::int64_t columns, std::int64_t first, std::span<float> to) {
  constexpr std::int64_t band_elements = 1 << 20;
  while (!to.empty()) {
    if (name != name_ || first < first_ || first >= first_ + std::ssize(band_)) {
      auto const start = first - first % (rows * columns);
      auto const column = first / rows % columns;
      auto const width = std::clamp<std::int64_t>(band_elements / rows, 1, columns - column);
      name_.clear();
      band_.resize(width * rows);
      std::vector<float> run(width);
      for (std::int64_t row = 0; row < rows; ++row) {
        source.read(name, start + row * columns + column, run);
        for (std::int64_t i = 0; i < width; ++i) band_[i * rows + row] = run[i];
      }
      name_ = name;
      first_ = start + column * rows;
    }
    auto const count = std::min(std::ssize(to), first_ + std::ssize(band_) - first);
    std::copy_n(band_.begin() + (first - first_), count, to.begin());
    first += count;
    to = to.subspan(count);
  }
}

}  // namespace keel
