#include "plan/box.hpp"

#include <algorithm>

namespace keel {

MeshCoord MeshCoord::moved(int axis, int coordinate) const {
  MeshCoord coord = *this;
  coord.coordinates[axis] = coordinate;
  return coord;
}

MeshCoord first_coord(std::vector<int> const& degrees) {
  return {degrees, std::vector<int>(degrees.size(), 0)};
}

Box box_of(Shape const& whole, Placements const& placements, MeshCoord const& coord) {
  Box box{Shape(whole.size(), 0), whole};
  for (std::size_t axis = 0; axis < placements.size(); ++axis) {
    if (!placements[axis].is_split()) continue;
    auto const dim = placements[axis].dim;
    std::int64_t const coordinate = coord.coordinates[axis];
    auto const each = box.shape[dim] / coord.degrees[axis];
    auto const longer = box.shape[dim] % coord.degrees[axis];
    box.offset[dim] += coordinate * each + std::min(coordinate, longer);
    box.shape[dim] = each + (coordinate < longer ? 1 : 0);
  }
  return box;
}

TensorRef part_of(TensorType const& whole, Box const& box) {
  TensorType const part{whole.dtype, box.shape, whole.leading, Extent::fixed, whole.encoding};
  return {nullptr, part, box.offset, whole.shape};
}

void for_each_run(Shard const& shard, std::int64_t first, std::int64_t count,
                  std::function<void(std::int64_t, std::int64_t, std::int64_t)> const& visit) {
  auto const& shape = shard.box.shape;
  std::int64_t run = 1;
  for (auto dim = shape.size(); dim-- > 0;) {
    run *= shape[dim];
    if (shape[dim] != shard.whole[dim]) break;
  }
  for (std::int64_t local = 0; local < count;) {
    auto const index = shard.begin + first + local;
    std::int64_t global = 0;
    std::int64_t stride = 1;
    auto rest = index;
    for (auto dim = shape.size(); dim-- > 0;) {
      global += (shard.box.offset[dim] + rest % shape[dim]) * stride;
      rest /= shape[dim];
      stride *= shard.whole[dim];
    }
    auto const length = std::min(count - local, run - index % run);
    visit(global, local, length);
    local += length;
  }
}

}  // namespace keel
