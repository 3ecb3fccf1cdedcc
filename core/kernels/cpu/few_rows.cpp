#include "kernels/cpu/few_rows.hpp"

#include <algorithm>
#include <utility>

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
  Result result(float* data, Index stride, bool adds) const {
    auto into = adds ? Result::added_to(data, stride) : Result{data, stride};
    into.alpha = product_.alpha;
    return into;
  }

  /// Each tile of weights is used as soon as it is packed, in the first-level cache.
  void tokens_times_weights(bool has_start) const {
    Index const k = product_.k;
    if (is_fresh_) load(element(product_.a, 0, 0, 0), product_.m, k, tokens_, k);
    for (Index j = 0; j < columns_; j += tile_columns) {
      Index const wide = std::min(tile_columns, columns_ - j);
      for (Index p = 0; p < k; p += deep_) {
        Index const depth = std::min(deep_, k - p);
        multiply(product_.m, tile_columns, depth, Left::rows(tokens_ + p, k),
                 pack_right(element(product_.b, 0, p, first_ + j), true, depth, wide, weights_),
                 result(sums_ + j, band, has_start || p > 0));
      }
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
  return is_by_weight && product.m <= most_rows && product.k >= 64 &&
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
