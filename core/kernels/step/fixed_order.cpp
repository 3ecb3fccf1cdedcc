// The kernels behind train.same_bits: sums whose bits do not depend on how ranks share their terms.

#include <cmath>
#include <keel/elements.hpp>

#include "kernels/step/step.hpp"
#include "kernels/tiles.hpp"
#include "plan/step_kernels.hpp"

namespace keel::step {

using step_kernels::digit_bits;
using step_kernels::square_digits;
using step_kernels::squares_block;

void clear_if_empty(Launch const& launch) {
  auto const& step = launch.step;
  bool const is_empty =
      step.first_example + launch.attrs["first_example"].integer() >= step.examples ||
      (launch.attrs["packed"].boolean() && step.documents == 0);
  if (!is_empty) return;
  for_each_element(
      launch, step_kernels::clear_if_empty, count(launch.outputs[0]),
      KOKKOS_LAMBDA(Index, float& value) { value = -0.0F; }, data<float>(launch.outputs[0]));
}

void add_in_order(Launch const& launch) {
  auto const* const terms = data<float>(launch.inputs[0]);
  auto* const sums = data<float>(launch.outputs[0]);
  Index const term_count = launch.inputs[0].type.shape[0];
  bool const accumulate = launch.outputs[0].accumulate;
  kernels::Tiles const tiles(count(launch.outputs[0]));
  for_each_row(
      launch, step_kernels::add_in_order, tiles.per_row, term_count * kernels::Tiles::size,
      KOKKOS_LAMBDA(Row const& row) {
        Index const first = tiles.first(row.index);
        Index const length = tiles.length(row.index);
        auto const copy = [](Index, float term, float& sum) { sum = term; };
        auto const add = [](Index, float term, float& sum) { sum += term; };
        if (!accumulate) each_element(row, length, copy, terms + first, sums + first);
        for (Index term = accumulate ? 0 : 1; term < term_count; ++term)
          each_element(row, length, add, terms + term * tiles.width + first, updated(sums + first));
      });
}

void add_totals(Launch const& launch) {
  auto const* const table = data<double>(launch.inputs[0]);
  auto* const totals = data<double>(launch.outputs[0]);
  Index const ranks = launch.inputs[0].type.shape[0];
  Index const micro_batches = launch.inputs[0].type.shape[1];
  Index const width = count(launch.outputs[0]);
  for_each(
      launch, step_kernels::add_totals, width, KOKKOS_LAMBDA(Index i) {
        double sum = 0;
        for (Index leaf = 0; leaf < ranks * micro_batches; ++leaf)
          sum += table[(leaf % ranks * micro_batches + leaf / ranks) * width + i];
        totals[i] += sum;
      });
}

/// The square of any float is a whole multiple of 2 to this power.
constexpr int lowest_bit = -300;
constexpr double digit_base = 1 << digit_bits;

KEEL_INLINE double squares_of(float const* x, Index length) {
  auto const square = [&](Index i) { return static_cast<double>(x[i]) * x[i]; };
  // Four sums, so that no addition waits for the one before.
  double a = 0;
  double b = 0;
  double c = 0;
  double d = 0;
  Index i = 0;
  for (; i + 4 <= length; i += 4) {
    a += square(i);
    b += square(i + 1);
    c += square(i + 2);
    d += square(i + 3);
  }
  for (; i < length; ++i) a += square(i);
  return (a + b) + (c + d);
}

void square_digits_of(Launch const& launch) {
  constexpr Index blocks_in_a_part = step_kernels::blocks_in_a_part;
  auto const* const x = data<float>(launch.inputs[0]);
  auto* const digits = data<double>(launch.outputs[0]);
  Index const size = count(launch.inputs[0]);
  Index const blocks = ceil_div(size, squares_block);
  Index const parts = ceil_div(blocks, blocks_in_a_part);
  if (std::ssize(launch.scratch) < step_kernels::square_digits_scratch_bytes(size))
    throw std::logic_error("a kernel was given too little scratch");
  auto* const of_blocks = reinterpret_cast<double*>(launch.scratch.data());
  auto* const of_parts = of_blocks + blocks;
  constexpr Index side_by_side = 32;
  for_each_row(
      launch, step_kernels::squares_exactly, ceil_div(blocks, side_by_side),
      side_by_side * squares_block, KOKKOS_LAMBDA(Row const& row) {
        row.each(side_by_side, [&](Index j) {
          Index const block = row.index * side_by_side + j;
          Index const rest = size - block * squares_block;
          if (rest <= 0) return;
          of_blocks[block] =
              squares_of(x + block * squares_block, rest < squares_block ? rest : squares_block);
        });
      });
  for_each(
      launch, step_kernels::squares_exactly, parts * square_digits, KOKKOS_LAMBDA(Index task) {
        double const scale =
            ldexp(1.0, -lowest_bit - digit_bits * static_cast<int>(task % square_digits));
        Index const first = task / square_digits * blocks_in_a_part;
        double sum = 0;
        for (Index block = first; block < first + blocks_in_a_part && block < blocks; ++block) {
          double const whole = floor(of_blocks[block] * scale);
          sum += whole - floor(whole / digit_base) * digit_base;
        }
        of_parts[task] = sum;
      });
  for_each(
      launch, step_kernels::squares_exactly, square_digits, KOKKOS_LAMBDA(Index digit) {
        for (Index part = 0; part < parts; ++part)
          digits[digit] += of_parts[part * square_digits + digit];
      });
}

void join_digits(Launch const& launch) {
  auto const* const digits = data<double>(launch.inputs[0]);
  auto* const number = data<double>(launch.outputs[0]);
  for_each(
      launch, step_kernels::join_digits, 1, KOKKOS_LAMBDA(Index) {
        double sum = 0;
        for (int digit = 0; digit < square_digits; ++digit)
          sum += ldexp(digits[digit], lowest_bit + digit_bits * digit);
        // A NaN's other bits would depend on the order.
        *number = sum < INFINITY ? sum : INFINITY;
      });
}

}  // namespace keel::step

void keel::add_fixed_order_kernels(Registry& registry) {
  registry.add_kernel(step_kernels::clear_if_empty, step::clear_if_empty);
  registry.add_kernel(step_kernels::add_in_order, step::add_in_order);
  registry.add_kernel(step_kernels::add_totals, step::add_totals);
  registry.add_kernel(step_kernels::squares_exactly, step::square_digits_of);
  registry.add_kernel(step_kernels::join_digits, step::join_digits);
}
