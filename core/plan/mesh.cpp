#include "plan/mesh.hpp"

#include <fmt/core.h>

#include <algorithm>

#include "base/arithmetic.hpp"

namespace keel {
namespace {

constexpr std::int64_t most_micro_batches = 1 << 20;

std::vector<MeshAxis> divided(MeshAxis const& axis) {
  auto const parts =
      axis.layout->divide ? axis.layout->divide(axis.options) : std::vector<SubAxis>{};
  if (parts.empty()) return {axis};
  std::vector<MeshAxis> axes;
  double product = 1;
  for (auto const& [name, options] : parts) {
    auto const degree = std::clamp<std::int64_t>(options["degree"].integer(), 0, axis.degree + 1);
    axes.push_back({axis.layout, options, static_cast<int>(degree), name});
    product *= static_cast<double>(degree);
  }
  if (product == axis.degree) return axes;
  throw InputError(axis.options.position(),
                   fmt::format("layout '{}' must divide its {} ranks into axes whose degrees "
                               "multiply to that.",
                               axis.name, axis.degree));
}

}  // namespace

int Mesh::ranks() const {
  int product = 1;
  for (auto const& axis : axes) product *= axis.degree;
  return product;
}

std::vector<int> Mesh::degrees() const {
  std::vector<int> result;
  for (auto const& axis : axes) result.push_back(axis.degree);
  return result;
}

std::vector<int> Mesh::coordinates(int rank) const {
  std::vector<int> result(axes.size());
  for (auto axis = axes.size(); axis-- > 0;) {
    result[axis] = rank % axes[axis].degree;
    rank /= axes[axis].degree;
  }
  return result;
}

int Mesh::rank_at(std::vector<int> const& coordinates) const {
  int rank = 0;
  for (std::size_t axis = 0; axis < axes.size(); ++axis) {
    rank = rank * axes[axis].degree + coordinates[axis];
  }
  return rank;
}

Mesh make_mesh(std::vector<Chosen<LayoutDef>> const& layouts, int ranks) {
  Mesh mesh;
  for (auto const& layout : layouts)
    mesh.axes.push_back({layout.def, layout.options, 1, layout.def->name});
  std::sort(mesh.axes.begin(), mesh.axes.end(), [](auto const& a, auto const& b) {
    return std::tie(a.layout->depth, a.layout->name) < std::tie(b.layout->depth, b.layout->name);
  });

  MeshAxis* open = nullptr;
  double fixed = 1;  // exact wherever it could divide `ranks`, and cannot overflow
  std::string arithmetic;
  Position position;
  for (auto& axis : mesh.axes) {
    auto const& degree = axis.options["degree"];
    if (degree.is_null()) {
      open = &axis;
      continue;
    }
    fixed *= degree.number();
    axis.degree = static_cast<int>(std::min<std::int64_t>(degree.integer(), ranks));
    arithmetic += fmt::format("{}{} {}", arithmetic.empty() ? "" : " × ", axis.layout->name,
                              degree.integer());
    position = degree.position();
  }
  bool const divides = fixed <= ranks && ranks % static_cast<int>(fixed) == 0;
  if (!divides || (open == nullptr && fixed != ranks)) {
    throw InputError(
        position,
        fmt::format("parallel ({}) needs {}{:.0f} ranks, but the job has {}. Start it with "
                    "`mpirun -np {:.0f}`, plan it with `--ranks {:.0f}`, or change the degrees.",
                    arithmetic, open != nullptr ? "a multiple of " : "", fixed, ranks, fixed,
                    fixed));
  }
  if (open != nullptr) {
    open->degree = ranks / static_cast<int>(fixed);
    open->options = open->options.with("degree", open->degree);
  }
  Mesh result;
  for (auto const& axis : mesh.axes) {
    for (auto& part : divided(axis)) result.axes.push_back(std::move(part));
  }
  return result;
}

Batching make_batching(Mesh const& mesh, TrainSpec const& train) {
  std::int64_t readers = 1;
  std::int64_t stages = 1;
  for (auto const& axis : mesh.axes) {
    if (axis.layout->splits_batch) readers *= axis.degree;
    if (axis.layout->fills_a_pipeline) stages *= axis.degree;
  }
  auto const share = ceil_div(train.batch, readers);
  auto per_rank = std::min(share, train.micro_batch.value_or(share));
  if (train.same_bits) {
    per_rank = std::min(train.leaf, train.batch);
  } else if (!train.micro_batch) {
    // The largest size that keeps all stages busy and needs no padding.
    per_rank = std::max<std::int64_t>(1, share / stages);
    while (share % per_rank != 0) --per_rank;
  }
  auto const micro_batches = ceil_div(share, per_rank);
  if (micro_batches > most_micro_batches) {
    throw InputError(fmt::format(
        "train.batch {} makes {} micro-batches a step; the limit is {}. "
        "Raise train.{}.",
        train.batch, micro_batches, most_micro_batches, train.same_bits ? "leaf" : "micro_batch"));
  }
  return {train.batch, per_rank, per_rank * readers, static_cast<int>(micro_batches),
          train.same_bits};
}

}  // namespace keel
