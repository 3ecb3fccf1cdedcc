#include <keel/places.hpp>

#include "kernels/families.hpp"
#include "kernels/loops.hpp"
#include "ops/rotation.hpp"

namespace keel::kernels {
namespace {

constexpr double full_turn = 6.283185307179586;

/// They travel as a kernel's arguments, so that the host waits for no copy.
void write_frequencies(Launch const& launch, std::vector<double> const& values,
                       double* frequencies) {
  constexpr Index most = 128;
  for (Index first = 0; first < std::ssize(values); first += most) {
    Kokkos::Array<double, most> some{};
    Index const size = std::min(most, std::ssize(values) - first);
    std::copy_n(values.begin() + first, size, some.data());
    for_each(
        launch, "rope.frequencies", size,
        KOKKOS_LAMBDA(Index i) { frequencies[first + i] = some[i]; });
  }
}

/// sin(2π turns) for turns in [-0.5, 0.5].
KEEL_INLINE float sine(float turns) {
  float const size = fabsf(turns);
  float const x =
      copysignf(size > 0.25F ? 0.5F - size : size, turns) * static_cast<float>(full_turn);
  float const s = x * x;
  return x + x * s *
                 (-1.0F / 6 + s * (1.0F / 120 + s * (-1.0F / 5040 +
                                                     s * (1.0F / 362880 - s * (1.0F / 39916800)))));
}

/// Each token's example's length, or null.
std::int32_t const* lengths_of(Launch const& launch) {
  auto const operand = find_operand(launch.attrs, launch.inputs.size(), "lengths");
  return operand ? data<std::int32_t>(launch.inputs[*operand]) : nullptr;
}

/// Which positions the table of angles holds, and where a token finds its own. With lengths, it has
/// an entry for each token. With places, it has one for each position of a padded row or for each
/// token, whichever are fewer.
class Positions {
 public:
  explicit Positions(Launch const& launch) : places_(places_of(launch)) {
    auto const& x = launch.inputs[0];
    Index const tokens = extent(x, 0, 2);
    row_ = padded_length(launch.attrs, x.type.shape[1]);
    by_token_ = lengths_of(launch) != nullptr || (places_ != nullptr && tokens < row_);
    entries_ = by_token_ ? tokens : row_;
    if (places_ == nullptr) first_ = x.offset[1];
  }

  Index entries() const { return entries_; }
  KEEL_INLINE Index position(Index entry) const {
    return by_token_ && places_ != nullptr ? places_[entry].position : first_ + entry % row_;
  }
  KEEL_INLINE Index entry(Index token) const {
    if (by_token_) return token;
    return places_ == nullptr ? token % row_ : places_[token].position;
  }

 private:
  Place const* places_;
  Index row_ = 0;
  Index entries_ = 0;
  Index first_ = 0;
  bool by_token_ = false;
};

/// On the device. The members after `usual` are those of ops::LongRotation.
struct Frequencies {
  Index pairs = 0;
  double const* usual = nullptr;
  std::int32_t const* lengths = nullptr;
  double const* when_long = nullptr;
  Index beyond = 0;
  double growth = 0;
};

/// A row of cosines and a row of sines for each position. Whole turns are dropped in fp64, so that
/// late positions are as exact as early ones.
void write_angles(Launch const& launch, Positions const& positions, Frequencies const& all,
                  float* table, float direction, float magnitude) {
  Index const pairs = all.pairs;
  for_each_row(
      launch, "rope.angles", positions.entries(), 4 * pairs, KOKKOS_LAMBDA(Row const& row) {
        auto const position = static_cast<double>(positions.position(row.index));
        Index const excess = all.lengths == nullptr ? 0 : all.lengths[row.index] - all.beyond;
        double const* const frequencies = excess > 0 ? all.when_long : all.usual;
        float* const angles = table + row.index * 2 * pairs;
        auto const write = [&](Index i, double frequency) {
          double const turns = position * frequency;
          auto const part = static_cast<float>(turns - rint(turns));
          angles[i] = magnitude * sine(0.25F - fabsf(part));
          angles[pairs + i] = direction * magnitude * sine(part);
        };
        if (excess > 0 && all.growth > 0 && pairs > 1) {
          double const decay =
              -::log(1 + all.growth * static_cast<double>(excess)) / static_cast<double>(pairs - 1);
          row.each(pairs, [&](Index i) {
            write(i, frequencies[i] * ::exp(decay * static_cast<double>(i)));
          });
        } else {
          row.each(pairs, [&](Index i) { write(i, frequencies[i]); });
        }
      });
}

template <class T>
void rotate(Launch const& launch, float direction) {
  auto const& in = launch.inputs[0];
  Positions const positions(launch);
  Index const width = last_dim(in);
  auto const* const lengths = lengths_of(launch);
  auto const rotation = ops::rotation_of(
      launch.attrs, width, lengths != nullptr ? 1 : padded_length(launch.attrs, in.whole[1]));
  auto const changed =
      lengths != nullptr ? ops::long_rotation_of(launch.attrs, width) : std::nullopt;
  Index const pairs = std::ssize(rotation.frequencies);
  Index const heads = extent(in, 2, in.type.shape.size() - 1);
  Index const list_bytes = scratch::rope_bytes(0, 2 * pairs);
  Index const lists = changed ? 2 : 1;
  auto* const usual = scratch_of<double>(
      launch, (lists - 1) * list_bytes + scratch::rope_bytes(positions.entries(), 2 * pairs));
  auto* const table = reinterpret_cast<float*>(launch.scratch.data() + lists * list_bytes);
  Frequencies frequencies{pairs, usual};
  write_frequencies(launch, rotation.frequencies, usual);
  if (changed) {
    auto* const when_long = reinterpret_cast<double*>(launch.scratch.data() + list_bytes);
    write_frequencies(launch, changed->frequencies, when_long);
    frequencies = {pairs, usual, lengths, when_long, changed->beyond, changed->growth};
  }
  write_angles(launch, positions, frequencies, table, direction,
               static_cast<float>(rotation.magnitude));

  auto const* input = data<T>(in);
  auto* output = data<T>(launch.outputs[0]);
  Index const skipped = rotation.skipped;
  bool const interleaved = rotation.interleaved;
  for_each_row(
      launch, "rope", extent(in, 0, 2), heads * width, KOKKOS_LAMBDA(Row const& row) {
        float const* const cosines = table + positions.entry(row.index) * 2 * pairs;
        float const* const sines = cosines + pairs;
        for (Index head = 0; head < heads; ++head) {
          auto const* x = input + (row.index * heads + head) * width;
          auto* y = output + (row.index * heads + head) * width;
          auto const turn = [&](Index i, Index one, Index other) {
            float const first = x[skipped + one];
            float const second = x[skipped + other];
            y[skipped + one] = first * cosines[i] - second * sines[i];
            y[skipped + other] = second * cosines[i] + first * sines[i];
          };
          if (interleaved) {
            row.each(pairs, [&](Index i) { turn(i, 2 * i, 2 * i + 1); });
          } else {
            row.each(pairs, [&](Index i) { turn(i, i, pairs + i); });
          }
          Index const end = skipped + 2 * pairs;
          row.each(skipped, [&](Index i) { y[i] = float{x[i]}; });
          row.each(width - end, [&](Index i) { y[end + i] = float{x[end + i]}; });
        }
      });
}

template <class T>
void rope(Launch const& launch) {
  rotate<T>(launch, 1);
}

template <class T>
void rope_gradient(Launch const& launch) {
  rotate<T>(launch, -1);
}

}  // namespace

void add_rope_kernels(Registry& registry) {
  registry.add_kernel("rope", KEEL_TYPED(rope, inputs[0]));
  registry.add_kernel("rope.gradient", KEEL_TYPED(rope_gradient, inputs[0]));
}

}  // namespace keel::kernels
