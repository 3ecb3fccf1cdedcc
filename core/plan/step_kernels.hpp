#pragma once

#include <cstdint>

/// The kernels that the compiler emits itself. Unless a line says otherwise they take any float
/// dtype, and give the same bits on every run.
namespace keel::step_kernels {

/// {} -> {y}: y = -0.0, the one value that adds nothing to any float. Also fp64.
constexpr char const* clear = "step.clear";
/// {x} -> {y}: y = x, or y += x, with the same element count and any two float dtypes.
constexpr char const* convert = "step.convert";
/// {encoded x} -> {y}: the values that x stands for.
constexpr char const* decode = "step.decode";
/// {a, b} -> {y}: y = a + b, all of one dtype and size; y may be a or b.
constexpr char const* add = "step.add";
/// {x} -> {y}: copies the elements that the two boxes of one whole tensor share, and leaves the
/// rest of y alone. Also int32.
constexpr char const* copy_box = "step.copy_window";
/// {parts [n, ...]} -> {y [...]}: y = log Σ exp parts[i], in fp32; -inf where all are.
constexpr char const* log_sum = "step.log_sum";
/// {items, marks?} -> {fp64 [2]}: adds the sum and the number of the counted items: those of real
/// examples whose mark, if there are marks, is not attrs.uncounted (by default ignored_label). The
/// marks are int32, and their shape begins the items'.
constexpr char const* total = "step.total";
/// {fp32 items, marks?} -> {fp64 [2]}: raises the first to the largest counted item, or to infinity
/// for a NaN, and sets the second to 1.
constexpr char const* largest = "step.largest";
/// {marks} -> {fp64 [2]}: adds only the number, given attrs.items_per_mark.
constexpr char const* count = "step.count";
/// {marks?, fp64 [2]?} -> {gradient of the items}: StepState::loss_scale × attrs.factor / n where
/// counted, else 0. n is attrs.items, or else the number in the second input, or else all items.
constexpr char const* seed = "step.seed";
/// {fp32 x} -> {fp64 [1]}: adds Σ x². Gets reduction_scratch_bytes of scratch, as `total` does.
constexpr char const* squares = "step.squares";
/// {Program::totals} -> {}: sets the StepState for the update, given the attrs.factors of the
/// loss's means. unscale = attrs.items / (count × loss_scale), or without attrs.items
/// 1 / loss_scale; clip = c / max(norm, c) if attrs.clip_norm is set;
/// skip if nothing counts or the norm is not finite. If attrs.dynamic_scale, a norm that is not
/// finite halves loss_scale, and 2000 finite steps in a row double it.
constexpr char const* decide = "step.decide";

constexpr long reduction_scratch_bytes = 16384;

// For train.same_bits.

/// {} -> {fp32 y}: as `clear` if the rank's micro-batch has no example, and else nothing. The
/// rank's begin at attrs.first_example, and may be attrs.packed.
constexpr char const* clear_if_empty = "step.clear_if_empty";
/// {fp32 [n, size]} -> {fp32 y [size]}: y = ((x0 + x1) + x2) + ..., or ((y + x0) + x1) + ...
constexpr char const* add_in_order = "step.add_in_order";
/// {fp64 [ranks, micro-batches, n]} -> {fp64 [n]}: adds the sum, by micro-batch and then by rank.
constexpr char const* add_totals = "step.add_totals";
/// {fp32 x} -> {fp64 [square_digits]}: takes Σ x² of each squares_block elements, and adds its
/// digits in base 2^digit_bits, without carries. Up to 2^33 blocks, any order adds these exactly.
constexpr char const* squares_exactly = "step.squares_exactly";
/// {fp64 [square_digits]} -> {fp64 [1]}: the number that they stand for; infinity if not finite.
constexpr char const* join_digits = "step.join_digits";

constexpr std::int64_t squares_block = 256;
constexpr std::int64_t blocks_in_a_part = 256;
constexpr int digit_bits = 20;
constexpr int square_digits = 29;  // from 2^-300 to 2^280

constexpr std::int64_t square_digits_scratch_bytes(std::int64_t elements) {
  auto const blocks = elements / squares_block + 1;
  return 8 * (blocks + (blocks / blocks_in_a_part + 1) * square_digits);
}

}  // namespace keel::step_kernels
