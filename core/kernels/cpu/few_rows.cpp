#include "kernels/cpu/few_rows.hpp"

#include <algorithm>
#include <cstring>
#include <utility>

#include "kernels/cpu/eights.hpp"
#include "kernels/cpu/instructions.hpp"
#include "kernels/cpu/matrix_element.hpp"
#include "kernels/cpu/threads.hpp"
#include "ops/scratch.hpp"

namespace keel::cpu {
namespace {

constexpr Index most_rows = 64;
/// Columns of c that a thread takes at a time: whole tiles, either way round.
constexpr Index band = 96;

/// One thread's scratch, in floats: the tokens, two copies of a band of c, and a tile of weights.
struct Room {
  explicit Room(Gemm const& product)
      : padded(round_up(product.m, tile_columns)),
        tokens(round_up(product.k * padded, 16)),
        sums(band * padded),
        weights(std::min(product.k, scratch::GemmBlocks::most_depth) * tile_columns) {}

  Index floats() const { return tokens + 2 * sums + weights; }

  Index padded, tokens, sums, weights;
};

void transpose(float const* from, Index from_stride, Index rows, Index columns, float* to,
               Index to_stride) {
  for (Index i = 0; i < rows; ++i) {
    for (Index j = 0; j < columns; ++j) to[j * to_stride + i] = from[i * from_stride + j];
  }
}

/// Rows of weights that are read side by side, one in each lane.
constexpr Index streams = 8;

/// sums[i][j] = Σ tokens[i, p] × weights[j, p], added up as `multiply` does.
template <int rows, class T>
void multiply_streams(Index depth, float const* tokens, Index token_stride, T const* weights,
                      Index apart, float* sums) {
  using Lanes = float __attribute__((vector_size(streams * 4)));
  Lanes own[rows] = {};
  auto const add = [&](Index p, float const* column) __attribute__((always_inline)) {
    Lanes lanes;
    std::memcpy(&lanes, column, sizeof lanes);
#pragma GCC unroll 6
    for (int i = 0; i < rows; ++i) {
#ifdef __FMA__
      // Left to itself, GCC for Zen does not fuse a lone chain of sums, which would round
      // otherwise.
      own[i] = _mm256_fmadd_ps(_mm256_set1_ps(tokens[i * token_stride + p]), lanes, own[i]);
#else
      own[i] += tokens[i * token_stride + p] * lanes;
#endif
    }
  };
  Index p = 0;
  for (; p + streams <= depth; p += streams) {
    float square[streams * tile_columns];
    transpose_eight(weights + p, apart, square);
#pragma GCC unroll 8
    for (Index step = 0; step < streams; ++step) add(p + step, square + step * tile_columns);
  }
  for (; p < depth; ++p) {
    float column[streams];
    for (Index j = 0; j < streams; ++j) column[j] = weights[j * apart + p];
    add(p, column);
  }
#pragma GCC unroll 6
  for (int i = 0; i < rows; ++i) {
    Lanes const lanes = own[i];
    std::memcpy(sums + i * streams, &lanes, sizeof lanes);
  }
}

class Band {
 public:
  Band(Gemm const& product, Index deep, Index first, Worker& worker)
      : product_(product),
        deep_(deep),
        first_(first),
        columns_(std::min(band, product.n - first)),
        room_(product),
        is_fresh_(std::exchange(worker.packed, 0) < 0),
        tokens_(worker.scratch),
        sums_(tokens_ + room_.tokens),
        turned_(sums_ + room_.sums),
        weights_(turned_ + room_.sums) {}

  void run(void const* bias) const {
    auto const c = element(product_.c, 0, 0, first_);
    bool const has_start = product_.accumulate || bias != nullptr;
    if (has_start) {
      load(product_.accumulate ? c : Stored{const_cast<void*>(bias), c.dtype, 0}.at(0, first_),
           product_.m, columns_, sums_, band);
    }
    product_.m > tile_rows ? weights_times_tokens(has_start) : tokens_times_weights(has_start);
    store(sums_, band, product_.m, columns_, c);
  }

 private:
  static Result result(float* data, Index stride, bool adds) {
    return adds ? Result::added_to(data, stride) : Result{data, stride};
  }

  /// Each stream is an eighth of the band, so that it runs on through memory from row to row.
  template <class T>
  void stream_weights(T const* weights, bool has_start) const {
    static constexpr decltype(&multiply_streams<1, T>) for_rows[] = {
        multiply_streams<1, T>, multiply_streams<2, T>, multiply_streams<3, T>,
        multiply_streams<4, T>, multiply_streams<5, T>, multiply_streams<6, T>};
    Index const k = product_.k;
    Index const each = columns_ / streams;
    for (Index step = 0; step < each; ++step, weights += product_.b.stride) {
      for (Index p = 0; p < k; p += deep_) {
        float found[tile_rows * streams];
        for_rows[product_.m - 1](std::min(deep_, k - p), tokens_ + p, k, weights + p,
                                 each * product_.b.stride, found);
        for (Index i = 0; i < product_.m * streams; ++i) {
          float& sum = sums_[i / streams * band + i % streams * each + step];
          sum = has_start || p > 0 ? found[i] + sum : found[i];
        }
      }
    }
  }

  void tokens_times_weights(bool has_start) const {
    Index const k = product_.k;
    if (is_fresh_) load(element(product_.a, 0, 0, 0), product_.m, k, tokens_, k);
    with_elements(element(product_.b, 0, 0, first_),
                  [&](auto const* weights) { stream_weights(weights, has_start); });
    Index const done = columns_ / streams * streams;
    for (Index p = 0; p < k && done < columns_; p += deep_) {
      Index const depth = std::min(deep_, k - p);
      Index const rest = columns_ - done;
      multiply(product_.m, rest, depth, Left::rows(tokens_ + p, k),
               pack_right(element(product_.b, 0, p, first_ + done), true, depth, rest, weights_),
               result(sums_ + done, band, has_start || p > 0));
    }
  }

  /// The transposed product reads the weights where they are.
  void weights_times_tokens(bool has_start) const {
    Index const k = product_.k;
    if (is_fresh_) pack_right(element(product_.a, 0, 0, 0), true, k, product_.m, tokens_);
    if (has_start) {
      std::fill_n(turned_, room_.sums, 0.0F);
      transpose(sums_, band, product_.m, columns_, turned_, room_.padded);
    }
    for (Index j = 0; j < columns_; j += tile_rows) {
      Index const rows = std::min(tile_rows, columns_ - j);
      for (Index p = 0; p < k; p += deep_) {
        Index const depth = std::min(deep_, k - p);
        auto const stored = element(product_.b, 0, p, first_ + j);
        auto weights = Left::rows(static_cast<float const*>(stored.data), stored.stride);
        weights.cold = true;
        if (stored.dtype != DType::f32) weights = pack_left(stored, false, rows, depth, weights_);
        multiply(rows, room_.padded, depth, weights, Right::packed(tokens_ + p * tile_columns, k),
                 result(turned_ + j * room_.padded, room_.padded, has_start || p > 0));
      }
    }
    transpose(turned_, room_.padded, columns_, product_.m, sums_, band);
  }

  Gemm const& product_;
  Index deep_, first_, columns_;
  Room room_;
  bool is_fresh_;  // the thread has yet to copy the tokens
  float* tokens_;
  float* sums_;
  float* turned_;
  float* weights_;
};

}  // namespace

bool has_few_rows(Gemm const& product) {
  bool const is_by_weight = product.batch == 1 && !product.a.transposed && product.b.transposed &&
                            product.b.encoding == Encoding::plain;
  return is_by_weight && product.alpha == 1 && product.m <= most_rows && product.k >= 64 &&
         instructions_for(product.a.dtype) == Instructions::floats &&
         Room(product).floats() <= scratch::GemmBlocks(product.m, product.n, product.k).floats();
}

void few_rows_gemm(Launch const& launch, Gemm const& product, void const* bias,
                   std::span<std::byte> scratch, Index deep) {
  Index const bands = ceil_div(product.n, band);
  Workers(launch, scratch, Room(product).floats(), bands)
      .run("gemm.few_rows", {bands}, [&](Index index, Index /*last*/, Worker& worker) {
        Band(product, deep, index * band, worker).run(bias);
      });
}

}  // namespace keel::cpu
