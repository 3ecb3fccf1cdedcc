#include <algorithm>
#include <cmath>
#include <utility>

#include "kernels/cpu/threads.hpp"
#include "kernels/cpu/tiles.hpp"
#include "kernels/dropout.hpp"
#include "kernels/math.hpp"
#include "kernels/vendor.hpp"
#include "ops/scratch.hpp"

// A thread takes a head. It packs a block of keys, and then walks the strips of queries that see
// it, so that a tile of scores is made, used and dropped inside its caches.
namespace keel::cpu {
namespace {

using scratch::key_tile;
using scratch::query_tile;

/// Rows of scores are padded to whole groups of this many, so that their loops have no remainder.
constexpr Index group = 16;

template <class Term, class Join>
KEEL_INLINE float reduce(Index length, float start, Term const& term, Join const& join) {
  float part[group];
  std::fill_n(part, group, start);
  for (Index j = 0; j < length; j += group) {
#pragma omp simd
    for (Index lane = 0; lane < group; ++lane) part[lane] = join(part[lane], term(j + lane));
  }
  for (int lane = 0; lane < 8; ++lane) part[lane] = join(part[lane], part[lane + 8]);
  for (int lane = 0; lane < 4; ++lane) part[lane] = join(part[lane], part[lane + 4]);
  return join(join(part[0], part[2]), join(part[1], part[3]));
}

float larger(float a, float b) { return b > a ? b : a; }

/// Queries [query, query + rows) against keys [key, key + columns).
struct Tile {
  Index query, rows, key, columns;
  Index padded() const { return round_up(columns, group); }
};

scratch::AttentionSizes sizes_of(Attention const& p) {
  return {p.batch, p.queries, p.keys, p.heads, p.kv_heads, p.head_dim};
}

/// How many queries a tile has. In a short causal sequence, most of a tall tile would be hidden.
Index strip_of(Attention const& p) {
  return p.causal && p.queries <= key_tile ? query_tile / 2 : query_tile;
}

/// What both directions share of one head's work.
class Head {
 protected:
  /// Covers queries [first_query, last_query) of the head with this index among all examples'.
  Head(Launch const& launch, Attention const& problem, Index index, Index first_query,
       Index last_query, float* scratch)
      : p(problem),
        first(first_query),
        last(last_query),
        example(index / p.heads),
        head(index % p.heads),
        width(round_up(p.head_dim, tile_columns)),
        most_keys(std::min(key_tile, round_up(p.keys, scratch::row_unit))),
        stride(most_keys + group),
        log_sum(p.log_sum + index * p.queries),
        free_(scratch),
        drop_(launch, p.dropout),
        q_(take(p.queries * width)),
        keys_(take(most_keys * width)),
        scores_(take(std::min(query_tile, p.queries) * stride)) {}

  float* take(Index floats) { return std::exchange(free_, free_ + round_up(floats, 16)); }

  Stored of_queries(HeadsRef const& tensor, Index token = 0) const {
    return Stored{tensor.data, p.dtype, tensor.token_stride}.at(example * p.queries + token,
                                                                head * p.head_dim);
  }

  Stored of_keys(HeadsRef const& tensor, Index token) const {
    return Stored{tensor.data, p.dtype, tensor.token_stride}.at(
        example * p.keys + token, head / (p.heads / p.kv_heads) * p.head_dim);
  }

  void gather(HeadsRef const& tensor, float* rows, float factor) const {
    if (width != p.head_dim) std::fill(rows + first * width, rows + last * width, 0.0F);
    load(of_queries(tensor, first), last - first, p.head_dim, rows + first * width, width, factor);
  }

  void load_queries() const { gather(p.q, q_, p.scale); }
  float const* scaled_queries(Tile const& tile) const { return q_ + tile.query * width; }

  /// Calls visit(tile, scores) for the strips of queries that see a block of keys.
  /// Scores that are hidden, or padding, are -inf.
  template <class Visit>
  void each_tile(Index key, Index columns, Visit const& visit) const {
    auto const keys = pack_right(of_keys(p.k, key), true, p.head_dim, columns, keys_);
    Index const strip = strip_of(p);
    for (Index query = first; query < last; query += strip) {
      Tile tile{query, std::min(strip, p.queries - query), key, columns};
      if (p.causal) tile.columns = std::min(columns, query + tile.rows - key);
      if (tile.columns <= 0) continue;
      multiply(tile.rows, tile.padded(), p.head_dim, Left::rows(scaled_queries(tile), width), keys,
               {scores_, stride});
      for (Index i = 0; i < tile.rows; ++i) hide(tile, i, scores_ + i * stride);
      visit(tile, scores_);
    }
  }

  /// Calls visit(j, the dropout factor) along row i of a tile.
  template <class Visit>
  void each_factor(Tile const& tile, Index i, Visit const& visit) const {
    auto const drop = drop_;
    Index const lane = p.first_example + example;
    Index const start = ((p.first_head + head) * p.queries + tile.query + i) * p.keys + tile.key;
    Index const length = tile.padded();
#pragma omp simd
    for (Index j = 0; j < length; ++j) visit(j, drop(lane, start + j));
  }

  Attention const& p;
  Index const first, last;
  Index const example, head;
  Index const width;  // of a head, padded
  Index const most_keys;
  Index const stride;  // of a tile of scores
  float* const log_sum;

 private:
  void hide(Tile const& tile, Index i, float* row) const {
    Index const seen =
        p.causal ? std::clamp<Index>(tile.query + i + 1 - tile.key, 0, tile.columns) : tile.columns;
    std::fill(row + seen, row + tile.padded(), -INFINITY);
    if (p.mask == nullptr) return;
    auto const* mask = p.mask + example * p.keys + tile.key;
#pragma omp simd
    for (Index j = 0; j < seen; ++j) row[j] = mask[j] == 0 ? -INFINITY : row[j];
  }

  float* free_;
  DropoutMask drop_;
  float* q_;
  float* keys_;
  float* scores_;
};

class Forward : Head {
 public:
  Forward(Launch const& launch, Attention const& problem, Index index, Index first_query,
          Index last_query, float* scratch)
      : Head(launch, problem, index, first_query, last_query, scratch),
        out_(take(p.queries * width)),
        values_(take(most_keys * width)),
        most_(take(p.queries)),
        total_(take(p.queries)) {}

  void run() const {
    load_queries();
    std::fill(most_ + first, most_ + last, -INFINITY);
    std::fill(total_ + first, total_ + last, 0.0F);
    Index const seen = p.causal ? last : p.keys;
    for (Index key = 0; key < seen; key += key_tile) {
      Index const columns = std::min(key_tile, seen - key);
      auto const values = pack_right(of_keys(p.v, key), false, columns, p.head_dim, values_);
      each_tile(key, columns, [&](Tile const& tile, float* scores) {
        weigh(tile, scores);
        float* const out = out_ + tile.query * width;
        multiply(tile.rows, width, tile.columns, Left::rows(scores, stride), values,
                 key == 0 ? Result{out, width} : Result::added_to(out, width));
      });
    }
    for (Index i = first; i < last; ++i) {
      scale_output(i, total_[i] == 0 ? 0 : 1 / total_[i]);
      log_sum[i] = most_[i] + std::log(total_[i]);
    }
    store(out_ + first * width, width, last - first, p.head_dim, of_queries(p.out, first));
  }

 private:
  /// Turns scores into weights relative to each query's highest score so far. It goes over the
  /// rows once for each stage, since one row's stages would wait for each other.
  void weigh(Tile const& tile, float* scores) const {
    float* const most = most_ + tile.query;
    float* const total = total_ + tile.query;
    float shifts[query_tile];
    float keeps[query_tile];
    for (Index i = 0; i < tile.rows; ++i) {
      float const* const row = scores + i * stride;
      shifts[i] = reduce(
          tile.padded(), most[i], [row](Index j) { return row[j]; }, larger);
    }
#pragma omp simd
    for (Index i = 0; i < tile.rows; ++i) {
      float const shift = shifts[i] == -INFINITY ? 0 : shifts[i];
      keeps[i] = math::exp(most[i] - shift);
      most[i] = shifts[i];
      shifts[i] = shift;
    }
    for (Index i = 0; i < tile.rows; ++i) {
      float* const row = scores + i * stride;
      auto const weight = [row, shift = shifts[i]](Index j) {
        return row[j] = math::exp_below(row[j] - shift);
      };
      total[i] = total[i] * keeps[i] + reduce(tile.padded(), 0, weight, std::plus<>());
      if (tile.key > 0) scale_output(tile.query + i, keeps[i]);
      if (p.dropout > 0) each_factor(tile, i, [row](Index j, float factor) { row[j] *= factor; });
    }
  }

  void scale_output(Index query, float factor) const {
    for (float* out = out_ + query * width; out < out_ + (query + 1) * width; out += group) {
#pragma omp simd
      for (Index j = 0; j < group; ++j) out[j] *= factor;
    }
  }

  float* out_;
  float* values_;
  float* most_;
  float* total_;
};

class Backward : Head {
 public:
  Backward(Launch const& launch, Attention const& problem, Index index, float* scratch)
      : Head(launch, problem, index, 0, problem.queries, scratch),
        d_out_(take(p.queries * width)),
        d_q_(take(p.queries * width)),
        values_(take(most_keys * width)),
        key_rows_(take(most_keys * width)),
        d_k_(take(most_keys * width)),
        d_v_(take(most_keys * width)),
        shifts_(take(p.queries)),
        d_scores_(take(std::min(query_tile, p.queries) * stride)) {}

  /// If heads share keys, `apart` takes this one's gradients of them as [keys, 2, head_dim].
  void run(float* apart) const {
    load_queries();
    gather(p.d_out, d_out_, 1);
    gather(p.out, d_q_, 1);
    for (Index i = 0; i < p.queries; ++i) {
      shifts_[i] = reduce(
          width, 0, [&](Index j) { return d_out_[i * width + j] * d_q_[i * width + j]; },
          std::plus<>());
    }
    for (Index key = 0; key < p.keys; key += key_tile) {
      Index const columns = std::min(key_tile, p.keys - key);
      add_block(key, columns);
      auto const own = Stored{apart, DType::f32, 2 * p.head_dim};
      store(d_k_, width, columns, p.head_dim,
            apart != nullptr ? own.at(key, 0) : of_keys(p.d_k, key));
      store(d_v_, width, columns, p.head_dim,
            apart != nullptr ? own.at(key, p.head_dim) : of_keys(p.d_v, key));
    }
    store(d_q_, width, p.queries, p.head_dim, of_queries(p.d_q), p.scale);
  }

 private:
  void add_block(Index key, Index columns) const {
    auto const values = pack_right(of_keys(p.v, key), true, p.head_dim, columns, values_);
    auto const key_rows = pack_right(of_keys(p.k, key), false, columns, p.head_dim, key_rows_);
    std::fill_n(d_k_, columns * width, 0.0F);
    std::fill_n(d_v_, columns * width, 0.0F);
    each_tile(key, columns, [&](Tile const& tile, float* scores) {
      float const* const d_out = d_out_ + tile.query * width;
      float* const d_q = d_q_ + tile.query * width;
      multiply(tile.rows, tile.padded(), p.head_dim, Left::rows(d_out, width), values,
               {d_scores_, stride});
      for (Index i = 0; i < tile.rows; ++i)
        weigh(tile, i, scores + i * stride, d_scores_ + i * stride);
      multiply(tile.columns, width, tile.rows, Left::columns(scores, stride),
               Right::rows(d_out, width), Result::added_to(d_v_, width));
      multiply(tile.columns, width, tile.rows, Left::columns(d_scores_, stride),
               Right::rows(scaled_queries(tile), width), Result::added_to(d_k_, width));
      multiply(tile.rows, width, tile.columns, Left::rows(d_scores_, stride), key_rows,
               key == 0 ? Result{d_q, width} : Result::added_to(d_q, width));
    });
  }

  /// Turns scores into probabilities, and the probabilities' gradients into the scores'.
  void weigh(Tile const& tile, Index i, float* row, float* d_row) const {
    float const saved = log_sum[tile.query + i];
    float const log_total = saved == -INFINITY ? 0 : saved;
    float const shift = shifts_[tile.query + i];
    auto const element = [=](Index j, float factor) {
      float const chance = math::exp_below(row[j] - log_total);
      row[j] = chance * factor;
      d_row[j] = chance * (d_row[j] * factor - shift);
    };
    if (p.dropout > 0) return each_factor(tile, i, element);
    Index const length = tile.padded();
#pragma omp simd
    for (Index j = 0; j < length; ++j) element(j, 1);
  }

  float* d_out_;
  float* d_q_;
  float* values_;
  float* key_rows_;
  float* d_k_;
  float* d_v_;
  float* shifts_;
  float* d_scores_;
};

/// Adds up, in order, the gradients of the heads that share a key and value head.
void join_heads(Attention const& p, float* apart, Index task, Index blocks) {
  Index const sharing = p.heads / p.kv_heads;
  Index const shared = task / blocks;  // over all examples
  Index const key = task % blocks * key_tile;
  Index const rows = std::min(key_tile, p.keys - key);
  Index const stride = 2 * p.head_dim;
  float* const sum = apart + (shared * sharing * p.keys + key) * stride;
  for (Index other = 1; other < sharing; ++other) {
    float const* const more = sum + other * p.keys * stride;
#pragma omp simd
    for (Index j = 0; j < rows * stride; ++j) sum[j] += more[j];
  }
  auto const place = [&](HeadsRef const& tensor) {
    return Stored{tensor.data, p.dtype, tensor.token_stride}.at(shared / p.kv_heads * p.keys + key,
                                                                shared % p.kv_heads * p.head_dim);
  };
  store(sum, stride, rows, p.head_dim, place(p.d_k));
  store(sum + p.head_dim, stride, rows, p.head_dim, place(p.d_v));
}

}  // namespace

void attention_forward(Launch const& launch, Attention const& problem) {
  Index const strips = ceil_div(problem.queries, strip_of(problem));
  Index const units = problem.batch * problem.heads * strips;
  Workers const workers(launch, launch.scratch, scratch::attention_thread_floats(sizes_of(problem)),
                        units);
  workers.run("attention", {units, strips, strips}, [&](Index first, Index last, Worker& worker) {
    Index const head = first / strips;
    Index const end = std::min((last - head * strips) * strip_of(problem), problem.queries);
    Forward(launch, problem, head, first % strips * strip_of(problem), end, worker.scratch).run();
  });
}

void attention_backward(Launch const& launch, Attention const& problem) {
  Index const heads = problem.batch * problem.heads;
  Index const head_floats =
      problem.heads == problem.kv_heads ? 0 : 2 * problem.keys * problem.head_dim;
  auto const threads_bytes =
      std::max<Index>(static_cast<Index>(launch.scratch.size()) / 4 - heads * head_floats, 0) * 4;
  Workers const workers(launch, launch.scratch.first(threads_bytes),
                        scratch::attention_thread_floats(sizes_of(problem)), heads);
  auto* const apart = reinterpret_cast<float*>(launch.scratch.data() + threads_bytes);
  workers.run("attention.gradient", {heads}, [&](Index head, Index /*last*/, Worker& worker) {
    Backward(launch, problem, head, worker.scratch)
        .run(head_floats == 0 ? nullptr : apart + head * head_floats);
  });
  if (head_floats == 0) return;
  Index const blocks = ceil_div(problem.keys, key_tile);
  workers.run("attention.join", {problem.batch * problem.kv_heads * blocks},
              [&](Index unit, Index /*last*/, Worker& /*worker*/) {
                join_heads(problem, apart, unit, blocks);
              });
}

}  // namespace keel::cpu
