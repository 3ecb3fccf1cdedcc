#include <algorithm>
#include <cmath>

#include "kernels/cpu/amx.hpp"
#include "kernels/cpu/few_rows.hpp"
#include "kernels/cpu/instructions.hpp"
#include "kernels/cpu/matrix_element.hpp"
#include "kernels/cpu/pack_encoded.hpp"
#include "kernels/cpu/pairs.hpp"
#include "kernels/cpu/threads.hpp"
#include "kernels/vendor.hpp"
#include "ops/scratch.hpp"

namespace keel::cpu {
namespace {

using scratch::GemmBlocks;

/// A slab this wide leaves room for a and c in the second-level cache of AVX-512 processors.
constexpr Index widest_slab = tile_columns == 32 ? 384 : GemmBlocks::most_columns;
/// Likewise for the others' smaller caches, where more passes over a need no more packing.
constexpr Index widest_slab_in_place = tile_columns == 32 ? widest_slab : 288;

/// Whether a is transposed, and small enough for a few passes from cache to cost less than packing.
/// Narrower tiles than AVX-512's would need too many passes.
bool has_cached_columns(Gemm const& product) {
  return tile_columns == 32 && product.a.dtype == DType::f32 && product.a.transposed &&
         product.a.stride <= 512 && product.k <= 1024;
}

struct Range {
  Index first, last;
  Index size() const { return last - first; }
};

/// The size of `count` even blocks, a multiple of `unit`.
Index block_size(Index total, Index count, Index unit) {
  return round_up(ceil_div(total, count), unit);
}

/// It depends on k and the dtype alone, so a row's bits do not depend on how many rows there are.
Index slab_depth(Gemm const& product) {
  auto const instructions = instructions_for(product.a.dtype);
  Index const per_word = instructions == Instructions::floats ? 1 : 2;
  return block_size(product.k, ceil_div(product.k, per_word * GemmBlocks::most_depth),
                    instructions == Instructions::amx ? 32 : 16);
}

/// Cuts c into blocks of columns, and those into units of rows. A thread packs a block's columns of
/// b once, and keeps them while it takes units of that block. Each element is summed over the same
/// slabs of k whoever computes it, so the bits do not depend on the threads.
class Blocked {
 public:
  Blocked(Gemm const& product, GemmBlocks const& room, void const* bias, Index threads)
      : product_(product),
        bias_(bias),
        room_(room),
        instructions_(instructions_for(product.a.dtype)),
        deep_(slab_depth(product)),
        unit_rows_(on_amx() ? amx_rows : 2 * tile_rows) {
    // Wide blocks save passes over a, but neighbouring threads both pack the one that they share.
    double const pass_cost = reads_a_in_place() ? 0.25 : 1;
    double const best =
        std::sqrt(pass_cost * static_cast<double>(product.m * product.n * product.batch) /
                  static_cast<double>(std::max<Index>(threads - 1, 1)));
    Index const widest = has_cached_columns(product) ? 4 * tile_columns
                         : reads_a_in_place()        ? widest_slab_in_place
                                                     : widest_slab;
    Index blocks = ceil_div(
        product.n, std::min({room_.columns, widest, round_up(static_cast<Index>(best) + 1, 64)}));
    if (!room_.keeps_b) {
      unit_rows_ = block_size(product.m, ceil_div(product.m, room_.rows), rows_at_once());
      if (blocks * ceil_div(product.m, unit_rows_) < 4 * threads)
        blocks = round_up(blocks, threads);
    }
    wide_ = block_size(product.n, blocks, tile_columns);
    blocks_ = ceil_div(product.n, wide_);
    if (!room_.keeps_b && blocks_ * ceil_div(product.m, unit_rows_) < threads)
      unit_rows_ = block_size(product.m, ceil_div(threads, blocks_), rows_at_once());
    units_ = ceil_div(product.m, unit_rows_);
  }

  Work work() const {
    return {product_.batch * blocks_ * units_, room_.keeps_b ? GemmBlocks::band / unit_rows_ : 1,
            units_};
  }

  /// Units are counted round and round, so that products of one shape can share a line of work.
  void run(Index first, Index last, Worker& worker) const {
    Index const block = first / units_;
    Index const item = block / blocks_ % product_.batch;
    Range const rows{first % units_ * unit_rows_,
                     std::min((last - block * units_) * unit_rows_, product_.m)};
    Range const columns{block % blocks_ * wide_,
                        std::min((block % blocks_ + 1) * wide_, product_.n)};
    float* const packed_a = worker.scratch;
    float* const packed_b = packed_a + room_.a;

    auto const stored = element(product_.c, item, rows.first, columns.first);
    bool const direct = stored.dtype == DType::f32;
    bool const rounds_itself = on_amx() && stored.dtype == DType::bf16;
    Result c = direct ? Result{static_cast<float*>(stored.data), stored.stride}
                      : Result{packed_b + room_.b, wide_};
    c.alpha = product_.alpha;
    float bias[GemmBlocks::most_columns];
    if (bias_ != nullptr) {
      load(Stored{const_cast<void*>(bias_), stored.dtype, 0}.at(0, columns.first), 1,
           columns.size(), bias, 0);
      c.start = bias;
    }
    if (product_.accumulate && !direct) load(stored, rows.size(), columns.size(), c.data, c.stride);

    for (Index p = 0; p < product_.k; p += deep_) {
      if (p > 0 || product_.accumulate) {
        c.start = c.data;
        c.start_stride = c.stride;
      }
      c.cold = direct && p == 0;
      Index const depth = std::min(deep_, product_.k - p);
      float* const slab = packed_b + (room_.keeps_b ? p / per_word() * wide_ : 0);
      if (worker.packed != block && product_.b.encoding != Encoding::plain) {
        pack_encoded(product_.b, p, columns.first, depth, columns.size(), paired(), slab);
      } else if (worker.packed != block) {
        (paired() ? pack_right_pairs : pack_right)(element(product_.b, item, p, columns.first),
                                                   product_.b.transposed, depth, columns.size(),
                                                   slab);
      }
      for (Index i = 0; i < rows.size(); i += GemmBlocks::band) {
        Index const m = std::min(GemmBlocks::band, rows.size() - i);
        auto const a = left(element(product_.a, item, rows.first + i, p), m, depth, packed_a);
        auto const b = Right::packed(slab, ceil_div(depth, per_word()));
        if (rounds_itself && p + depth == product_.k) {
          multiply_on_amx(m, columns.size(), words_for(depth), a, b, c.from_row(i),
                          stored.at(i, 0));
        } else {
          multiply(m, columns.size(), depth, a, b, c.from_row(i));
        }
      }
    }
    if (room_.keeps_b) worker.packed = block;
    if (!direct && !rounds_itself) store(c.data, c.stride, rows.size(), columns.size(), stored);
  }

 private:
  bool paired() const { return instructions_ != Instructions::floats; }
  Index per_word() const { return paired() ? 2 : 1; }  // elements in a packed float
  bool on_amx() const { return instructions_ == Instructions::amx; }
  Index rows_at_once() const { return on_amx() ? amx_rows : tile_rows; }
  bool reads_a_in_place() const {
    return (product_.a.dtype == DType::f32 || paired()) && !product_.a.transposed;
  }

  Left left(Stored const& source, Index m, Index depth, float* packed) const {
    if (paired())
      return pack_left_pairs(instructions_, source, product_.a.transposed, m, depth, packed);
    if (has_cached_columns(product_))
      return Left::columns(static_cast<float const*>(source.data), source.stride);
    if (!reads_a_in_place()) return pack_left(source, product_.a.transposed, m, depth, packed);
    auto rows = Left::rows(static_cast<float const*>(source.data), source.stride);
    rows.cold = true;
    return rows;
  }

  Gemm const& product_;
  void const* bias_;
  GemmBlocks room_;
  Instructions instructions_;
  Index deep_;
  Index unit_rows_;
  Index wide_, blocks_, units_;
};

/// Whether it is a weight's gradient that is small beside its operands. It depends on the product
/// alone, since the halves round otherwise. With AVX-512, the gain has not been measured.
bool is_worth_halving(Gemm const& product, GemmBlocks const& room) {
  bool const sums_over_tokens = product.a.transposed && !product.b.transposed &&
                                product.batch == 1 && product.b.encoding == Encoding::plain &&
                                product.c.dtype == DType::f32;
  return tile_columns == 16 && sums_over_tokens && room.halved_columns > 0 &&
         instructions_for(product.a.dtype) == Instructions::floats &&
         4 * product.m * product.n <= product.k * (product.m + product.n);
}

/// Sums each half of k apart. A thread then packs only tokens that it has made, and on another die
/// the others would come three times as slowly.
void multiply_in_halves(Gemm const& product, GemmBlocks room, Workers const& workers,
                        float* scratch) {
  // The first thread's room for b ends with the second half's sums.
  float* const apart = scratch + room.a + room.b - product.m * product.n;
  room.keeps_b = true;
  room.columns = room.halved_columns;
  auto first = product;
  auto second = product;
  first.k = product.k / 2;
  second.k -= first.k;
  second.a.data = element(product.a, 0, 0, first.k).data;
  second.b.data = element(product.b, 0, first.k, 0).data;
  second.c = {apart, DType::f32, product.n};
  second.accumulate = false;

  Index const threads = ceil_div(workers.size(), 2);
  Blocked const halves[] = {{first, room, nullptr, threads}, {second, room, nullptr, threads}};
  auto const [units, longest_run, period] = halves[0].work();
  workers.run("gemm", {2 * units, longest_run, period},
              [&, each = units](Index from, Index to, Worker& worker) {
                halves[from / each].run(from, to, worker);
              });
  workers.run("gemm.join", {product.m, product.m, product.m},
              [&](Index from, Index to, Worker& /*worker*/) {
                for (Index i = from; i < to; ++i) {
                  auto* const sums = static_cast<float*>(element(product.c, 0, i, 0).data);
#pragma omp simd
                  for (Index j = 0; j < product.n; ++j) sums[j] += apart[i * product.n + j];
                }
              });
}

Index threads_worth(Gemm const& product) {
  // Fewer multiply-adds than this do not pay for waking a thread.
  constexpr Index least_work = 1 << 16;
  return std::max<Index>(product.batch * product.m * product.n / ceil_div(least_work, product.k),
                         1);
}

}  // namespace

Index packed_gemm_threads(Gemm const& product, Index threads) {
  threads = std::min(threads, threads_worth(product));
  return std::min(
      threads, Blocked(product, {product.m, product.n, product.k}, nullptr, threads).work().units);
}

void packed_gemm(Launch const& launch, Gemm const& product, void const* bias,
                 std::span<std::byte> scratch) {
  if (has_few_rows(product))
    return few_rows_gemm(launch, product, bias, scratch, slab_depth(product));
  GemmBlocks const room(product.m, product.n, product.k);
  Workers const workers(launch, scratch, room.floats(), threads_worth(product));
  if (bias == nullptr && is_worth_halving(product, room))
    return multiply_in_halves(product, room, workers, reinterpret_cast<float*>(scratch.data()));
  Blocked const blocked(product, room, bias, workers.size());
  workers.run("gemm", blocked.work(),
              [&](Index first, Index last, Worker& worker) { blocked.run(first, last, worker); });
}

}  // namespace keel::cpu
