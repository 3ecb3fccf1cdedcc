#include <dnnl.h>

#include <algorithm>
#include <stdexcept>

#include "kernels/cpu/threads.hpp"
#include "kernels/cpu/tiles.hpp"
#include "kernels/vendor.hpp"
#include "ops/scratch.hpp"

namespace keel::cpu {
namespace {

using scratch::ceil_div;
using scratch::GemmBlocks;
using scratch::round_up;

struct Range {
  Index first, last;
  Index size() const { return last - first; }
};

/// The size of the fewest even blocks that are no larger than `most`, a multiple of `unit`.
Index block_size(Index total, Index most, Index unit) {
  return round_up(ceil_div(total, ceil_div(total, most)), unit);
}

Range share(Index total, Index unit, Index part, Index parts) {
  Index const units = ceil_div(total, unit);
  return {std::min(units * part / parts * unit, total),
          std::min(units * (part + 1) / parts * unit, total)};
}

/// Element [row, column] of one operand of a batch.
Stored element(Matrix const& matrix, Index item, Index row, Index column) {
  auto const stored =
      Stored{matrix.data, matrix.dtype, matrix.stride}.at(0, item * matrix.batch_stride);
  return matrix.transposed ? stored.at(column, row) : stored.at(row, column);
}

bool reads_in_place(Matrix const& a) { return a.dtype == DType::f32 && !a.transposed; }

/// One thread's part of c. Threads share nothing, so they never wait for each other, and the blocks
/// of k are the same for all, so the bits do not depend on how many there are.
class Part {
 public:
  Part(Gemm const& product, void const* bias, Index item, float* scratch)
      : product_(product), bias_(bias), item_(item) {
    GemmBlocks const blocks(product.m, product.n, product.k);
    a_ = scratch;
    b_ = a_ + blocks.a;
    c_ = b_ + blocks.b;
  }

  void run(Range rows, Range columns) const {
    if (rows.size() == 0 || columns.size() == 0) return;
    Index const wide = block_size(columns.size(), GemmBlocks::most_columns, tile_columns);
    Index const tall = product_.c.dtype == DType::f32
                           ? rows.size()
                           : block_size(rows.size(), GemmBlocks::most_tall, tile_rows);
    for (Index i = rows.first; i < rows.last; i += tall) {
      for (Index j = columns.first; j < columns.last; j += wide) {
        block({i, std::min(i + tall, rows.last)}, {j, std::min(j + wide, columns.last)});
      }
    }
  }

 private:
  void block(Range rows, Range columns) const {
    auto const stored = element(product_.c, item_, rows.first, columns.first);
    bool const direct = stored.dtype == DType::f32;
    Result c = {direct ? static_cast<float*>(stored.data) : c_,
                direct ? stored.stride : round_up(columns.size(), tile_columns)};
    c.alpha = product_.alpha;
    float bias[GemmBlocks::most_columns];
    if (bias_ != nullptr) {
      load(Stored{const_cast<void*>(bias_), stored.dtype, 0}.at(0, columns.first), 1,
           columns.size(), bias, 0);
      c.start = bias;
    }
    if (product_.accumulate && !direct) load(stored, rows.size(), columns.size(), c.data, c.stride);

    Index const deep = block_size(product_.k, GemmBlocks::most_depth, 16);
    for (Index p = 0; p < product_.k; p += deep) {
      if (p > 0 || product_.accumulate) {
        c.start = c.data;
        c.start_stride = c.stride;
      }
      add_slab(rows, columns, {p, std::min(p + deep, product_.k)}, c);
    }
    if (!direct) store(c.data, c.stride, rows.size(), columns.size(), stored);
  }

  void add_slab(Range rows, Range columns, Range depth, Result const& c) const {
    auto const b = pack_right(element(product_.b, item_, depth.first, columns.first),
                              product_.b.transposed, depth.size(), columns.size(), b_);
    for (Index i = 0; i < rows.size(); i += GemmBlocks::most_rows) {
      Index const m = std::min(GemmBlocks::most_rows, rows.size() - i);
      auto const source = element(product_.a, item_, rows.first + i, depth.first);
      auto const a = reads_in_place(product_.a)
                         ? Left::rows(static_cast<float const*>(source.data), source.stride)
                         : pack_left(source, product_.a.transposed, m, depth.size(), a_);
      auto result = c;
      result.data += i * c.stride;
      if (c.start != nullptr) result.start += i * c.start_stride;
      multiply(m, columns.size(), depth.size(), a, b, result);
    }
  }

  Gemm const& product_;
  void const* bias_;
  Index item_;
  float* a_;
  float* b_;
  float* c_;
};

/// Into how many bands of rows to cut c among `parts` threads, which also cut its columns.
Index best_bands(Gemm const& product, Index parts) {
  // Packing an element takes about as long as this many multiply-adds.
  constexpr Index packing = 12;
  auto const cost = [&](Index bands) {
    Index const m = round_up(ceil_div(product.m, bands), tile_rows);
    Index const n = round_up(ceil_div(product.n, parts / bands), tile_columns);
    Index const passes_over_a = ceil_div(n, GemmBlocks::most_columns);
    return m * n + n * packing +
           m * passes_over_a * (reads_in_place(product.a) ? packing / 3 : packing);
  };
  Index best = parts;
  for (Index bands = parts - 1; bands > 0; --bands) {
    if (parts % bands == 0 && cost(bands) < cost(best)) best = bands;
  }
  return best;
}

}  // namespace

bool prefers_packed([[maybe_unused]] Gemm const& product) {
#if defined(__AVX2__) && defined(__FMA__) && !defined(__AVX512F__)
  return true;
#else
  return product.a.dtype != DType::f32;
#endif
}

void packed_gemm(Launch const& launch, Gemm const& product, void const* bias,
                 std::span<std::byte> scratch) {
  Workers const workers(launch, scratch, GemmBlocks(product.m, product.n, product.k).floats());
  // Fewer multiply-adds than this do not pay for waking a thread.
  constexpr Index least_work = 1 << 16;
  Index const parts = std::clamp<Index>(product.m * product.n / ceil_div(least_work, product.k), 1,
                                        ceil_div(workers.size(), product.batch));
  Index const bands = best_bands(product, parts);
  workers.run("gemm", product.batch * parts, [&](Index task, float* own) {
    Index const part = task % parts;
    Part(product, bias, task / parts, own)
        .run(share(product.m, tile_rows, part % bands, bands),
             share(product.n, tile_columns, part / bands, parts / bands));
  });
}

void onednn_gemm(Gemm const& product) {
  for (Index item = 0; item < product.batch; ++item) {
    auto const first = [&](Matrix const& matrix) {
      return static_cast<float*>(element(matrix, item, 0, 0).data);
    };
    auto const status = dnnl_sgemm(
        product.a.transposed ? 'T' : 'N', product.b.transposed ? 'T' : 'N', product.m, product.n,
        product.k, product.alpha, first(product.a), product.a.stride, first(product.b),
        product.b.stride, product.accumulate ? 1 : 0, first(product.c), product.c.stride);
    if (status != dnnl_success) {
      throw std::runtime_error("oneDNN's GEMM failed with status " + std::to_string(status));
    }
  }
}

}  // namespace keel::cpu
