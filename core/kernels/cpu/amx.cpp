#include "kernels/cpu/amx.hpp"

#ifdef __AMX_BF16__
#include <immintrin.h>
#include <sys/syscall.h>
#include <unistd.h>
#endif

#include <algorithm>
#include <keel/half.hpp>

#include "base/arithmetic.hpp"
#include "kernels/cpu/lines.hpp"

namespace keel::cpu {
namespace {

/// A block of c, and how many words of depth one instruction takes.
struct BlockShape {
  Index rows, columns, step;
};

/// Rows that a later block needs, asked for a few lines at a time between this one's instructions.
/// A register's load or store waits for memory, and the processor does not see it coming.
class Ahead {
 public:
  Ahead() = default;
  Ahead(void const* first, Index rows, Index bytes, Index stride, Index steps)
      : row_(static_cast<char const*>(first)),
        bytes_(round_up(bytes, line)),
        stride_(stride),
        left_(rows * bytes_ / line),
        each_step_(ceil_div(left_, steps)) {}

  KEEL_INLINE void step() {
    for (Index count = std::min(each_step_, left_); count > 0; --count, --left_) {
      __builtin_prefetch(row_ + offset_, 0, 2);
      offset_ += line;
      if (offset_ < bytes_) continue;
      offset_ = 0;
      row_ += stride_;
    }
  }

 private:
  static constexpr Index line = 64;
  char const* row_ = nullptr;
  Index bytes_ = 0, stride_ = 0, left_ = 0, each_step_ = 0, offset_ = 0;
};

struct NextStrip {
  Ahead a, c;
};

#ifdef __AMX_BF16__

/// The operand of LDTILECFG.
struct alignas(64) Configuration {
  std::uint8_t palette = 1;
  std::uint8_t reserved[15] = {};
  std::uint16_t row_bytes[16] = {};
  std::uint8_t rows[16] = {};
};

/// Registers 0 to 3 hold the block's quarters, 4 and 5 the halves of a, 6 and 7 those of b. The
/// halves of an odd size overlap, and both give the same bits for what they share.
void configure(BlockShape const& shape) {
  Configuration wanted;
  for (int tile = 0; tile < 8; ++tile) {
    bool const of_a = tile == 4 || tile == 5;
    wanted.rows[tile] = tile < 6 ? ceil_div(shape.rows, 2) : shape.step;
    wanted.row_bytes[tile] = 4 * (of_a ? shape.step : ceil_div(shape.columns, 2));
  }
  // GCC 12's intrinsic tells the optimiser that it reads only the first eight bytes.
  asm volatile("ldtilecfg %0" : : "m"(wanted));
}

/// Ignores c's alpha.
KEEL_INLINE void multiply_block(BlockShape const& shape, Index words, Left const& a, Right const& b,
                                Result const& c, NextStrip& next) {
  Index const lower = shape.rows / 2;
  Index const right = shape.columns / 2;
  // Nor do the loads say that they read memory.
  asm volatile("" : : : "memory");
  if (c.start == nullptr) {
    _tile_zero(0);
    _tile_zero(1);
    _tile_zero(2);
    _tile_zero(3);
  } else {
    _tile_loadd(0, c.start, 4 * c.start_stride);
    _tile_loadd(1, c.start + right, 4 * c.start_stride);
    _tile_loadd(2, c.start + lower * c.start_stride, 4 * c.start_stride);
    _tile_loadd(3, c.start + lower * c.start_stride + right, 4 * c.start_stride);
  }
  for (Index p = 0; p < words; p += shape.step) {
    _tile_loadd(4, a.data + p, 4 * a.row_stride);
    _tile_stream_loadd(6, b.data + p * b.depth_stride, 4 * b.depth_stride);
    _tile_dpbf16ps(0, 4, 6);
    _tile_stream_loadd(7, b.data + p * b.depth_stride + right, 4 * b.depth_stride);
    _tile_dpbf16ps(1, 4, 7);
    next.a.step();
    _tile_loadd(5, a.data + lower * a.row_stride + p, 4 * a.row_stride);
    _tile_dpbf16ps(2, 5, 6);
    _tile_dpbf16ps(3, 5, 7);
    next.c.step();
  }
  _tile_stored(0, c.data, 4 * c.stride);
  _tile_stored(1, c.data + right, 4 * c.stride);
  _tile_stored(2, c.data + lower * c.stride, 4 * c.stride);
  _tile_stored(3, c.data + lower * c.stride + right, 4 * c.stride);
}

#else

void configure(BlockShape const& /*shape*/) {}

void multiply_block(BlockShape const& shape, Index words, Left const& a, Right const& b,
                    Result const& c, NextStrip& /*next*/) {
  auto const low = [](float word) { return float_from_bits(bits_of(word) << 16); };
  auto const high = [](float word) { return float_from_bits(bits_of(word) & 0xffff0000); };
  for (Index i = 0; i < shape.rows; ++i) {
    float sums[tile_columns] = {};
    if (c.start != nullptr) std::copy_n(c.start + i * c.start_stride, shape.columns, sums);
    for (Index p = 0; p < words; ++p) {
      float const left = a.data[i * a.row_stride + p];
      float const* const right = b.data + p * b.depth_stride;
      for (Index j = 0; j < shape.columns; ++j)
        sums[j] += low(left) * low(right[j]) + high(left) * high(right[j]);
    }
    std::copy_n(sums, shape.columns, c.data + i * c.stride);
  }
}

#endif

/// Where the sums go: see multiply_on_amx.
struct Destination {
  Result c;
  Stored rounded;

  Destination at(Index row, Index column) const {
    return {c.from_row(row).from_column(column),
            rounded.data == nullptr ? rounded : rounded.at(row, column)};
  }
};

KEEL_INLINE void finish_block(BlockShape const& shape, Index words, Left const& a, Right const& b,
                              Destination const& target, NextStrip& next) {
  auto const& c = target.c;
  if (c.alpha == 1 && target.rounded.data == nullptr)
    return multiply_block(shape, words, a, b, c, next);
  alignas(64) float sums[amx_rows][tile_columns];
  multiply_block(shape, words, a, b,
                 {sums[0], tile_columns, c.alpha == 1 ? c.start : nullptr, c.start_stride}, next);
  for (Index i = 0; i < shape.rows && c.alpha != 1; ++i) {
    float* const row = target.rounded.data == nullptr ? c.data + i * c.stride : sums[i];
    float const* const start = c.start == nullptr ? nullptr : c.start + i * c.start_stride;
#pragma omp simd
    for (Index j = 0; j < shape.columns; ++j)
      row[j] = c.alpha * sums[i][j] + (start == nullptr ? 0 : start[j]);
  }
  auto* const rounded = static_cast<BFloat16*>(target.rounded.data);
  for (Index i = 0; i < shape.rows && rounded != nullptr; ++i) {
    store_line(join_neighbours(sums[i], shape.columns), shape.columns,
               rounded + i * target.rounded.stride);
  }
}

/// Blocks of one shape, which divides the three sizes. A strip of a stays in the first-level cache
/// while b streams past it.
void multiply_blocks(BlockShape const& shape, Index m, Index n, Index words, Left a,
                     Right const& right, Destination const& target) {
  if (m == 0 || n == 0) return;
  configure(shape);
  Index const steps = n / shape.columns * (words / shape.step);
  for (Index i = 0; i < m; i += shape.rows, a.data += shape.rows * a.row_stride) {
    NextStrip next;
    if (a.cold)
      next.a = {a.data + shape.rows * a.row_stride, shape.rows, 4 * words, 4 * a.row_stride, steps};
    auto const below = target.at(i + shape.rows, 0);
    if (below.rounded.data != nullptr) {
      next.c = {below.rounded.data, shape.rows, 2 * n, 2 * below.rounded.stride, steps};
    } else if (below.c.cold) {
      next.c = {below.c.data, shape.rows, 4 * n, 4 * below.c.stride, steps};
    }
    auto b = right;
    for (Index j = 0; j < n; j += shape.columns, b.data += b.tile_stride)
      finish_block(shape, words, a, b, target.at(i, j), next);
  }
}

/// The size of the fewest even parts of at most `most`. It often leaves no remainder.
Index even_part(Index total, Index most) { return ceil_div(total, ceil_div(total, most)); }

/// Changing the registers' shape is slow, so the last rows and columns come after all the others.
void multiply_in_steps(Index m, Index n, Index words, Index step, Left const& a, Right const& b,
                       Destination const& c) {
  Index const rows = even_part(m, amx_rows);
  Index const whole = n - n % tile_columns;
  auto last_columns = b;
  last_columns.data += whole / tile_columns * b.tile_stride;
  auto const take = [&](Index first, Index count, Index height) {
    auto left = a;
    left.data += first * a.row_stride;
    multiply_blocks({height, tile_columns, step}, count, whole, words, left, b, c.at(first, 0));
    multiply_blocks({height, n - whole, step}, count, n - whole, words, left, last_columns,
                    c.at(first, whole));
  };
  take(0, m - m % rows, rows);
  take(m - m % rows, m % rows, m % rows);
}

}  // namespace

#ifdef __AMX_BF16__
bool built_for_amx() { return true; }

bool claim_amx() {
  constexpr int request_permission = 0x1023;  // ARCH_REQ_XCOMP_PERM, since Linux 5.16
  constexpr int tile_data = 18;
  return syscall(SYS_arch_prctl, request_permission, tile_data) == 0;
}
#else
bool built_for_amx() { return false; }
bool claim_amx() { return false; }
#endif

void multiply_on_amx(Index m, Index n, Index words, Left const& a, Right const& b, Result const& c,
                     Stored const& rounded) {
  if (m == 0) return;
  Index const step = even_part(words, line_words);
  Index const rest = words % step;
  multiply_in_steps(m, n, words - rest, step, a, b, {c, rest == 0 ? rounded : Stored{}});
  if (rest == 0) return;
  multiply_in_steps(m, n, rest, rest, Left::rows(a.data + words - rest, a.row_stride),
                    {b.data + (words - rest) * b.depth_stride, b.tile_stride, b.depth_stride},
                    {{c.data, c.stride, c.data, c.stride, c.alpha}, rounded});
}

}  // namespace keel::cpu
