#include "plan/window.hpp"

#include <algorithm>

namespace keel {

Seat Seat::moved(int axis, int coordinate) const {
  Seat seat = *this;
  seat.coordinates[axis] = coordinate;
  return seat;
}

Seat first_seat(std::vector<int> const& degrees) {
  return {degrees, std::vector<int>(degrees.size(), 0)};
}

Window window_of(Shape const& whole, Placements const& placements, Seat const& seat) {
  Window window{Shape(whole.size(), 0), whole};
  for (std::size_t axis = 0; axis < placements.size(); ++axis) {
    if (!placements[axis].is_split()) continue;
    auto const dim = placements[axis].dim;
    std::int64_t const coordinate = seat.coordinates[axis];
    auto const each = window.shape[dim] / seat.degrees[axis];
    auto const longer = window.shape[dim] % seat.degrees[axis];
    window.offset[dim] += coordinate * each + std::min(coordinate, longer);
    window.shape[dim] = each + (coordinate < longer ? 1 : 0);
  }
  return window;
}

TensorRef part_of(TensorType const& whole, Window const& window) {
  return {nullptr, {whole.dtype, window.shape, whole.leading}, window.offset, whole.shape};
}

void for_each_run(Piece const& piece, std::int64_t first, std::int64_t count,
                  std::function<void(std::int64_t, std::int64_t, std::int64_t)> const& visit) {
  auto const& shape = piece.window.shape;
  std::int64_t run = 1;
  for (auto dim = shape.size(); dim-- > 0;) {
    run *= shape[dim];
    if (shape[dim] != piece.whole[dim]) break;
  }
  for (std::int64_t local = 0; local < count;) {
    auto const index = piece.begin + first + local;
    std::int64_t global = 0;
    std::int64_t stride = 1;
    auto rest = index;
    for (auto dim = shape.size(); dim-- > 0;) {
      global += (piece.window.offset[dim] + rest % shape[dim]) * stride;
      rest /= shape[dim];
      stride *= piece.whole[dim];
    }
    auto const length = std::min(count - local, run - index % run);
    visit(global, local, length);
    local += length;
  }
}

}  // namespace keel
