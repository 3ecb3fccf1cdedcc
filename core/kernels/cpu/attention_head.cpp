#include "kernels/cpu/attention_head.hpp"

#include <algorithm>
#include <cmath>
#include <cstring>
#include <utility>

#include "kernels/cpu/attention_operands.hpp"
#include "kernels/cpu/instructions.hpp"
#include "kernels/dropout.hpp"
#include "kernels/math.hpp"
#include "kernels/vendor.hpp"
#include "ops/scratch.hpp"

// A thread takes one head of a task. It packs a block of keys, and then walks the strips of queries
// that see it, so that a tile of scores is made, used and dropped inside its caches.
namespace keel::cpu {
namespace {

using scratch::key_tile;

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

/// Queries [query, query + rows) against keys [key, key + columns) of a block.
struct Tile {
  Index query, rows, key, columns;
  Index stripe;
  Index skipped;  // the block's keys before `key`: whole register tiles
  bool first;     // of its strip
  Index padded() const { return round_up(columns, group); }

  /// Its part of the block, packed with the keys along the columns, or along the depth.
  Right across(Right packed) const {
    packed.data += skipped / tile_columns * packed.tile_stride;
    return packed;
  }
  Right along(Right packed, bool paired) const {
    packed.data += (paired ? skipped / 2 : skipped) * packed.depth_stride;
    return packed;
  }
};

/// What both directions share of one head's work. Its buffers begin at the task's first query.
class Head {
 protected:
  Head(Launch const& launch, Attention const& problem, AttentionTask const& of, Index number,
       float* scratch)
      : p(problem),
        task(of),
        sight(sight_of(p)),
        row(task.passage.row),
        head(number),
        first(task.queries.first),
        queries(task.queries.size()),
        width(round_up(p.head_dim, tile_columns)),
        value_width(round_up(p.value_dim, tile_columns)),
        most_keys(std::min(key_tile, round_up(task.passage.document.size(), scratch::row_unit))),
        stride(most_keys + group),
        instructions(instructions_for(p.dtype)),
        paired(instructions != Instructions::floats),
        unapplied_scale(paired ? p.scale : 1),
        late_scale(unapplied_scale > 0 ? unapplied_scale : 1),
        free_(scratch),
        drop_(launch, p.dropout),
        q_(take_rows(width)),
        keys_(take_keys()),
        gathered_(p.cache_rows == nullptr ? nullptr : take(most_keys * width)),
        scores_(take_scores()),
        begun_(take(ceil_div(queries, task.passage.strip))) {}

  float* take(Index floats) { return std::exchange(free_, free_ + round_up(floats, 16)); }

  float* take_keys() { return take(most_keys * width / (paired ? 2 : 1)); }
  float* take_scores() { return take(std::min(task.passage.strip, queries) * stride); }
  QueryRows take_rows(Index padded) {
    return {take(round_up(queries, 2) * padded), queries, padded, instructions};
  }

  Stored of_queries(HeadsRef const& tensor, Index dim) const {
    return stored(p, tensor, dim, row * p.queries + first, head);
  }

  Stored of_keys(HeadsRef const& tensor, Index dim, Index key) const {
    return stored(p, tensor, dim, row * p.keys + key, head / (p.heads / p.kv_heads));
  }

  /// Some keys or values side by side, which in a cache they need not be.
  Stored in_order(HeadsRef const& tensor, TokenRange keys, Index features) const {
    if (p.cache_rows == nullptr) return of_keys(tensor, features, keys.first);
    constexpr Index ahead = 8;
    Index const bytes = features * size_of(p.dtype);
    Index const apart = tensor.token_stride * size_of(p.dtype);
    auto const* const from = static_cast<char const*>(of_keys(tensor, features, 0).data);
    auto* to = reinterpret_cast<char*>(gathered_);
    for (Index key = keys.first; key < keys.end; ++key, to += bytes) {
      auto const* const later =
          from + key_row(p, 0, first, std::min(key + ahead, keys.end - 1)) * apart;
      for (Index line = 0; line < bytes; line += 64) __builtin_prefetch(later + line);
      std::memcpy(to, from + key_row(p, 0, first, key) * apart, bytes);
    }
    return {gathered_, p.dtype, features};
  }

  float& log_sum(Index query) const { return log_sum_of(p, row, head, query); }

  /// A block's keys or values, with the keys along the columns or along the depth.
  Right pack(HeadsRef const& tensor, Index dim, Block const& block, bool across,
             float* packed) const {
    Index const count = block.keys.size();
    return (paired ? pack_right_pairs : pack_right)(in_order(tensor, block.keys, dim), across,
                                                    across ? dim : count, across ? count : dim,
                                                    packed);
  }

  void load_queries(bool as_right) const {
    if (paired) {
      q_.pair(of_queries(p.q, p.head_dim), p.head_dim, as_right);
    } else {
      q_.widen(of_queries(p.q, p.head_dim), p.head_dim, p.scale);
    }
    std::fill_n(begun_, ceil_div(queries, task.passage.strip), 0.0F);
  }
  Right queries_as_right(Tile const& tile) const { return q_.as_right(tile.query - first); }

  TokenRange readers(Block const& block) const {
    return sight.readers(row, task.queries, block.keys, block.stripe);
  }

  /// Calls visit(tile, scores) for the strips of queries that see a block of keys.
  /// Scores that are hidden, or padding, are -inf.
  template <class Visit>
  void each_tile(Block const& block, TokenRange readers, Visit const& visit) const {
    auto const keys = pack(p.k, p.head_dim, block, true, keys_);
    Index const strip = task.passage.strip;
    for (Index number = (readers.first - first) / strip; first + number * strip < readers.end;
         ++number) {
      Index const query = first + number * strip;
      Index const rows = std::min(strip, task.queries.end - query);
      auto const seen = TokenRange{sight.keys(row, query, block.stripe).first,
                                   sight.keys(row, query + rows - 1, block.stripe).end}
                            .within(block.keys);
      if (seen.size() == 0) continue;
      Index const skipped = (seen.first - block.keys.first) / tile_columns * tile_columns;
      Index const key = block.keys.first + skipped;
      bool const begins = std::exchange(begun_[number], 1.0F) == 0;
      Tile const tile{query, rows, key, seen.end - key, block.stripe, skipped, begins};
      multiply(rows, tile.padded(), p.head_dim, q_.as_left(query - first), tile.across(keys),
               {.data = scores_, .stride = stride, .alpha = unapplied_scale / late_scale});
      for (Index i = 0; i < rows; ++i) hide(tile, i, scores_ + i * stride);
      visit(tile, scores_);
    }
  }

  /// Calls visit(j, the dropout factor) along row i of a tile.
  template <class Visit>
  void each_factor(Tile const& tile, Index i, Visit const& visit) const {
    auto const drop = drop_;
    auto const line = dropout_line(p, sight, row, head, tile.query + i);
    Index const lane = line.example;
    Index const start = line.origin + sight.token_of_key(tile.key, tile.stripe);
    Index const step = sight.stripes();
    Index const length = tile.padded();
#pragma omp simd
    for (Index j = 0; j < length; ++j) visit(j, drop(lane, start + j * step));
  }

  Attention const& p;
  AttentionTask const& task;
  Sight const sight;
  Index const row, head;
  Index const first, queries;
  Index const width;  // of a head, padded
  Index const value_width;
  Index const most_keys;
  Index const stride;  // of a tile of scores
  Instructions const instructions;
  bool const paired;
  float const unapplied_scale;  // to the queries, since in bf16 that would round them
  float const late_scale;  // what a tile's scores still lack: only a positive one keeps their -inf

 private:
  void hide(Tile const& tile, Index i, float* scores) const {
    auto const seen = sight.keys(row, tile.query + i, tile.stripe);
    Index const begin = std::clamp<Index>(seen.first - tile.key, 0, tile.columns);
    Index const end = std::clamp<Index>(seen.end - tile.key, 0, tile.columns);
    std::fill_n(scores, begin, -INFINITY);
    std::fill(scores + end, scores + tile.padded(), -INFINITY);
    if (p.mask == nullptr) return;
    auto const* mask = p.mask + row * p.keys + tile.key;
#pragma omp simd
    for (Index j = 0; j < end; ++j) scores[j] = mask[j] == 0 ? -INFINITY : scores[j];
  }

  float* free_;
  DropoutMask drop_;
  QueryRows q_;
  float* keys_;
  float* gathered_;
  float* scores_;
  float* begun_;  // for each strip, whether it has had a tile. Each has one, as a query sees itself
};

class Forward : Head {
 public:
  Forward(Launch const& launch, Attention const& problem, AttentionTask const& of, Index number,
          float* scratch)
      : Head(launch, problem, of, number, scratch),
        out_(take(queries * value_width)),
        values_(take_keys()),
        most_(take(queries)),
        total_(take(queries)) {}

  void run() const {
    load_queries(false);
    std::fill_n(most_, queries, -INFINITY);
    std::fill_n(total_, queries, 0.0F);
    TokenRange const tokens{task.tokens.first, sight.tokens(row, task.queries.end - 1).end};
    each_block(sight, tokens, [this](Block const& block) { add_block(block); });
    for (Index i = 0; i < queries; ++i) {
      scale_output(i, total_[i] == 0 ? 0 : 1 / total_[i]);
      log_sum(first + i) = most_[i] + std::log(total_[i]);
    }
    store(out_, value_width, queries, p.value_dim, of_queries(p.out, p.value_dim));
  }

 private:
  void add_block(Block const& block) const {
    auto const seeing = readers(block);
    if (seeing.size() == 0) return;
    auto const values = pack(p.v, p.value_dim, block, false, values_);
    ScoreOperand operand(stride, instructions);
    each_tile(block, seeing, [&](Tile const& tile, float* scores) {
      weigh(tile, scores);
      float* const out = out_ + (tile.query - first) * value_width;
      multiply(tile.rows, value_width, tile.columns,
               operand.plain(scores, tile.rows, tile.padded()), tile.along(values, paired),
               tile.first ? Result{out, value_width} : Result::added_to(out, value_width));
    });
  }

  /// Turns scores into weights relative to each query's highest score so far. It goes over the
  /// rows once for each stage, since one row's stages would wait for each other.
  void weigh(Tile const& tile, float* scores) const {
    float* const most = most_ + (tile.query - first);
    float* const total = total_ + (tile.query - first);
    float shifts[tallest_strip];
    float keeps[tallest_strip];
    float const scale = late_scale;
    for (Index i = 0; i < tile.rows; ++i) {
      float const* const line = scores + i * stride;
      shifts[i] = larger(most[i], scale * reduce(
                                              tile.padded(), -INFINITY,
                                              [line](Index j) { return line[j]; }, larger));
    }
#pragma omp simd
    for (Index i = 0; i < tile.rows; ++i) {
      float const shift = shifts[i] == -INFINITY ? 0 : shifts[i];
      keeps[i] = math::exp(most[i] - shift);
      most[i] = shifts[i];
      shifts[i] = shift;
    }
    for (Index i = 0; i < tile.rows; ++i) {
      float* const line = scores + i * stride;
      auto const weight = [line, scale, shift = shifts[i]](Index j) {
        return line[j] = math::exp_below(line[j] * scale - shift);
      };
      total[i] = total[i] * keeps[i] + reduce(tile.padded(), 0, weight, std::plus<>());
      if (!tile.first) scale_output(tile.query - first + i, keeps[i]);
      if (p.dropout > 0) each_factor(tile, i, [line](Index j, float factor) { line[j] *= factor; });
    }
  }

  void scale_output(Index query, float factor) const {
    for (float* out = out_ + query * value_width; out < out_ + (query + 1) * value_width;
         out += group) {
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
  Backward(Launch const& launch, Attention const& problem, AttentionTask const& of, Index number,
           float* scratch)
      : Head(launch, problem, of, number, scratch),
        d_out_(take_rows(value_width)),
        d_q_(take(queries * width)),
        values_(take_keys()),
        key_rows_(take_keys()),
        d_k_(take(most_keys * width)),
        d_v_(take(most_keys * value_width)),
        shifts_(take(queries)),
        log_totals_(take(queries)),
        d_scores_(take_scores()) {}

  void run(float* apart) const {
    load_queries(task.for_keys);
    QueryRows const out(d_q_, queries, value_width, Instructions::floats);
    out.widen(of_queries(p.out, p.value_dim), p.value_dim);
    d_out_.widen(of_queries(p.d_out, p.value_dim), p.value_dim);
    for (Index i = 0; i < queries; ++i) {
      shifts_[i] = reduce(
          value_width, 0, [&](Index j) { return d_out_.row(i)[j] * out.row(i)[j]; }, std::plus<>());
      log_totals_[i] = log_sum(first + i) == -INFINITY ? 0 : log_sum(first + i);
    }
    if (paired) d_out_.pair(of_queries(p.d_out, p.value_dim), p.value_dim, task.for_keys);
    each_block(sight, task.tokens, [&](Block const& block) {
      add_block(block);
      if (task.for_keys) store_block(block.keys, apart);
    });
    if (task.for_queries)
      store(d_q_, width, queries, p.head_dim, of_queries(p.d_q, p.head_dim), p.scale);
  }

 private:
  void add_block(Block const& block) const {
    Index const columns = block.keys.size();
    if (task.for_keys) {
      std::fill_n(d_k_, columns * width, 0.0F);
      std::fill_n(d_v_, columns * value_width, 0.0F);
    }
    auto const seeing = readers(block);
    if (seeing.size() == 0) return;
    auto const values = pack(p.v, p.value_dim, block, true, values_);
    auto const key_rows =
        task.for_queries ? pack(p.k, p.head_dim, block, false, key_rows_) : Right{};
    ScoreOperand operand(stride, instructions);
    each_tile(block, seeing, [&](Tile const& tile, float* scores) {
      multiply(tile.rows, tile.padded(), p.value_dim, d_out_.as_left(tile.query - first),
               tile.across(values), {d_scores_, stride});
      for (Index i = 0; i < tile.rows; ++i)
        weigh(tile, i, scores + i * stride, d_scores_ + i * stride);
      if (task.for_keys) {
        multiply(tile.columns, value_width, tile.rows,
                 operand.transposed(scores, tile.rows, tile.padded()),
                 d_out_.as_right(tile.query - first),
                 Result::added_to(d_v_ + tile.skipped * value_width, value_width));
        multiply(tile.columns, width, tile.rows,
                 operand.transposed(d_scores_, tile.rows, tile.padded()), queries_as_right(tile),
                 Result::added_to(d_k_ + tile.skipped * width, width));
      }
      if (!task.for_queries) return;
      float* const d_q = d_q_ + (tile.query - first) * width;
      multiply(tile.rows, width, tile.columns, operand.plain(d_scores_, tile.rows, tile.padded()),
               tile.along(key_rows, paired),
               tile.first ? Result{d_q, width} : Result::added_to(d_q, width));
    });
  }

  void store_block(TokenRange keys, float* apart) const {
    auto const own = [&](Index column) {
      return Stored{apart, DType::f32, p.head_dim + p.value_dim}.at(
          (row * p.heads + head) * p.keys + keys.first, column);
    };
    store(d_k_, width, keys.size(), p.head_dim,
          apart != nullptr ? own(0) : of_keys(p.d_k, p.head_dim, keys.first), unapplied_scale);
    store(d_v_, value_width, keys.size(), p.value_dim,
          apart != nullptr ? own(p.head_dim) : of_keys(p.d_v, p.value_dim, keys.first));
  }

  /// Turns scores into probabilities, and the probabilities' gradients into the scores'.
  void weigh(Tile const& tile, Index i, float* line, float* d_line) const {
    float const log_total = log_totals_[tile.query - first + i];
    float const shift = shifts_[tile.query - first + i];
    float const scale = late_scale;
    auto const element = [=](Index j, float factor) {
      float const chance = math::exp_below(line[j] * scale - log_total);
      line[j] = chance * factor;
      d_line[j] = chance * (d_line[j] * factor - shift);
    };
    if (p.dropout > 0) return each_factor(tile, i, element);
    Index const length = tile.padded();
#pragma omp simd
    for (Index j = 0; j < length; ++j) element(j, 1);
  }

  QueryRows d_out_;
  float* d_q_;
  float* values_;
  float* key_rows_;
  float* d_k_;
  float* d_v_;
  float* shifts_;
  float* log_totals_;
  float* d_scores_;
};

}  // namespace

void head_forward(Launch const& launch, Attention const& p, AttentionTask const& task, Index head,
                  float* scratch) {
  Forward(launch, p, task, head, scratch).run();
}

void head_backward(Launch const& launch, Attention const& p, AttentionTask const& task, Index head,
                   float* scratch, float* apart) {
  Backward(launch, p, task, head, scratch).run(apart);
}

}  // namespace keel::cpu
