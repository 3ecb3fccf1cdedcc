#include "kernels/cuda/attention_tiles.hpp"

#include <keel/elements.hpp>

#include "kernels/block.hpp"
#include "kernels/dropout.hpp"

namespace keel::cuda {
namespace {

using kernels::Block;
using Name = FusedOperand;
using Word = std::uint16_t;

/// cuDNN reads whole tiles of its own, so a sequence's padding has to be finite up to here.
KEEL_INLINE Index read_up_to(Index length, Index room) {
  constexpr Index largest_tile = 256;
  return length + largest_tile < room ? length + largest_tile : room;
}

/// Calls emit(i, how many came before) for the chosen i below `total`, and returns their number.
template <class Chosen, class Emit>
KEEL_INLINE int number_in_order(Block const& block, Index total, Chosen const& chosen,
                                Emit const& emit) {
  int const worker = block.warp() * Row::workers + block.lane();
  Index const first = total * worker / Block::workers;
  Index const end = total * (worker + 1) / Block::workers;
  auto* const counts = reinterpret_cast<int*>(block.shared);
  int own = 0;
  for (Index i = first; i < end; ++i) own += chosen(i) ? 1 : 0;
  counts[worker] = own;
  block.barrier();
  int before = 0;
  int all = 0;
  for (int other = 0; other < Block::workers; ++other) {
    if (other == worker) before = all;
    all += counts[other];
  }
  for (Index i = first; i < end; ++i) {
    if (chosen(i)) emit(i, before++);
  }
  return all;
}

/// How many of the document classes are too short for this length.
KEEL_INLINE int class_of(Index length) {
  int index = 0;
  while (index < document_classes && document_class(index) < length) ++index;
  return index;
}

KEEL_INLINE void clear_words(Row const& row, Word* to, Index width) {
  each_element(
      row, width, [](Index, Word& word) { word = 0; }, to);
}

KEEL_INLINE void copy_words(Row const& row, Word const* from, Word* to, Index width) {
  each_element(
      row, width, [](Index, Word word, Word& copy) { copy = word; }, from, to);
}

KEEL_INLINE Word* token_in(HeadsRef const& tensor, Index token) {
  return static_cast<Word*>(tensor.data) + token * tensor.token_stride;
}

/// One token's heads in one operand of a tile. Staged, values are as wide as keys.
struct StagedToken {
  KEEL_INLINE StagedToken(AttentionTile const& tile, int name, Index index, Sequence const& of,
                          Index token) {
    bool const is_key = Name::has_keys(name);
    Index const room = is_key ? tile.tiling.keys : tile.tiling.queries;
    Index const length = is_key ? of.keys : of.queries;
    bool const has_values =
        name == Name::v || name == Name::out || name == Name::d_out || name == Name::d_v;
    heads = is_key ? tile.tiling.kv_heads : tile.tiling.heads;
    staged_dim = tile.problem.head_dim;
    stored_dim = has_values ? tile.problem.value_dim : staged_dim;
    width = heads * staged_dim;
    staged = tile.staged[name] + (index * room + token) * width;
    is_read = token < read_up_to(length, room);
    if (token >= length) return;
    stored = token_in(tile.stored[name],
                      is_key ? tile.token_of_key(of, token) : of.first_query + token) +
             (is_key ? tile.first_kv_head : tile.first_head()) * stored_dim;
  }

  KEEL_INLINE void stage(Row const& row) const {
    if (stored_dim == staged_dim) return copy_words(row, stored, staged, width);
    for (Index head = 0; head < heads; ++head) {
      copy_words(row, stored + head * stored_dim, staged + head * staged_dim, stored_dim);
      clear_words(row, staged + head * staged_dim + stored_dim, staged_dim - stored_dim);
    }
  }

  KEEL_INLINE void unstage(Row const& row) const {
    if (stored_dim == staged_dim) return copy_words(row, staged, stored, width);
    for (Index head = 0; head < heads; ++head)
      copy_words(row, staged + head * staged_dim, stored + head * stored_dim, stored_dim);
  }

  Word* stored = nullptr;  // null for padding
  Word* staged;
  Index heads, stored_dim, staged_dim;
  Index width;
  bool is_read;
};

KEEL_INLINE float& stored_log_sum(AttentionTile const& tile, Index token, Index head) {
  return log_sum_of(tile.problem, 0, tile.first_head() + head, token);
}

KEEL_INLINE float joined_log_sum(float a, float b) {
  return fmaxf(a, b) + log1pf(expf(-fabsf(a - b)));
}

template <class T>
void join_stripe_as(Launch const& launch, AttentionTile const& tile) {
  auto const& sizes = tile.tiling;
  Index const width = tile.problem.head_dim;
  bool const is_first = tile.stripe == tile.own_stripe;
  auto* const shares = reinterpret_cast<T*>(tile.staged[tile.backward ? Name::d_q : Name::out]);
  for_each_row(
      launch, "attention.join_stripe", sizes.sequences * sizes.queries * sizes.heads, width,
      KOKKOS_LAMBDA(Row const& row) {
        Index const heads = tile.tiling.heads;
        Index const query = row.index / heads % tile.tiling.queries;
        auto const of = tile.sequence(row.index / heads / tile.tiling.queries);
        if (query >= of.queries) return;
        float old_weight = 1;
        float new_weight = 1;
        if (!tile.backward && !is_first) {
          float const old = stored_log_sum(tile, of.first_query + query, row.index % heads);
          float const total = joined_log_sum(old, tile.log_sum[row.index]);
          old_weight = expf(old - total);
          new_weight = expf(tile.log_sum[row.index] - total);
        }
        auto const add = [&](Index, T& own, float& sum) {
          sum = (is_first ? 0.0F : sum * old_weight) + own * new_weight;
          own = sum;
        };
        each_element(row, width, add, updated(shares + row.index * width),
                     updated(tile.query_sums + (row.index + of.skipped * heads) * width));
      });
}

template <class T>
void write_mask_as(Launch const& launch, AttentionTile const& tile) {
  Sight const sight = sight_of(tile.problem);
  DropoutMask const drop(launch, tile.problem.dropout);
  auto const& sizes = tile.tiling;
  for_each_row(
      launch, "attention.dropout", sizes.sequences * sizes.heads * sizes.band, sizes.keys,
      KOKKOS_LAMBDA(Row const& row) {
        auto const& p = tile.problem;
        Index const within = row.index % tile.tiling.band;
        Index const head = row.index / tile.tiling.band % tile.tiling.heads;
        auto const of = tile.sequence(row.index / tile.tiling.band / tile.tiling.heads);
        if (within >= read_up_to(tile.band_queries(of), tile.tiling.band)) return;
        Index const query = tile.first_query + within;
        Index const seen = query >= of.queries ? 0 : p.visibility.causal ? query + 1 : of.keys;
        Index const token = seen == 0 ? 0 : of.first_query + query;
        Index const batch_row = token / p.queries;
        auto const line =
            dropout_line(p, sight, batch_row, tile.first_head() + head, token % p.queries);
        Index const origin = line.origin - batch_row * p.keys;
        auto const draw = [&](Index key, T& kept) {
          bool const is_kept =
              key < seen && drop(line.example, origin + tile.token_of_key(of, key)) != 0;
          kept = is_kept ? 1.0F : 0.0F;
        };
        each_element(row, read_up_to(of.keys, tile.tiling.keys), draw,
                     static_cast<T*>(tile.kept) + row.index * tile.tiling.keys);
      });
}

template <class T>
void add_key_gradients_as(Launch const& launch, AttentionTile const& tile) {
  Index const keys = tile.tiling.sequences * tile.tiling.keys;
  Index const width = tile.tiling.kv_heads * tile.problem.head_dim;
  bool const is_first = tile.first_query == 0;
  bool const is_last = tile.first_query + tile.tiling.band == tile.tiling.queries;
  Index const window = tile.problem.visibility.window;
  Index const first_seen = window > 0 ? tile.first_query - window + 1 : 0;
  for_each_row(
      launch, "attention.key_sums", 2 * keys, width, KOKKOS_LAMBDA(Row const& row) {
        Index const key = row.index % tile.tiling.keys;
        auto const of = tile.sequence(row.index % keys / tile.tiling.keys);
        bool const is_seen = key >= first_seen && key < tile.band_keys(of);
        if (key >= of.keys || !(is_seen || is_first || is_last)) return;
        auto* const share = reinterpret_cast<T*>(tile.staged[Name::d_k + row.index / keys]);
        auto const add = [&](Index, T& own, float& sum) {
          sum = (is_first ? 0.0F : sum) + (is_seen ? float{own} : 0.0F);
          own = sum;
        };
        each_element(row, width, add, updated(share + row.index % keys * width),
                     updated(tile.key_sums + row.index * width));
      });
}

}  // namespace

AttentionTile::AttentionTile(Attention const& whole, fused::Tiling const& sizes,
                             fused::ScratchLayout const& layout, std::byte* scratch,
                             bool is_backward)
    : problem(whole),
      tiling(sizes),
      backward(is_backward),
      own_stripe(whole.visibility.stripes > 1 ? whole.visibility.first_query / whole.queries : 0),
      stripe(own_stripe),
      starts(reinterpret_cast<std::int32_t*>(scratch + layout.starts)),
      visible(reinterpret_cast<std::int32_t*>(scratch + layout.visible)),
      order(reinterpret_cast<std::int32_t*>(scratch + layout.order)),
      query_lengths(reinterpret_cast<std::int32_t*>(scratch + layout.query_lengths)),
      key_lengths(reinterpret_cast<std::int32_t*>(scratch + layout.key_lengths)),
      seed(reinterpret_cast<std::int64_t*>(scratch + layout.seed)),
      log_sum(reinterpret_cast<float*>(scratch + layout.log_sum)),
      kept(scratch + layout.kept),
      key_sums(reinterpret_cast<float*>(scratch + layout.key_sums)),
      query_sums(reinterpret_cast<float*>(scratch + layout.query_sums)),
      stored{whole.q, whole.k, whole.v, whole.out, whole.d_out, whole.d_q, whole.d_k, whole.d_v} {
  for (int name = 0; name < Name::log_sum; ++name)
    staged[name] = reinterpret_cast<Word*>(scratch + layout.staged[name]);
}

void find_sequences(Launch const& launch, AttentionTile const& tile, Index sequences) {
  auto const* const places = tile.problem.visibility.places;
  auto const* const mask = tile.problem.mask;
  Index const queries = tile.problem.batch * tile.problem.queries;
  Index const keys = tile.problem.batch * tile.problem.keys;
  Index const stripes = tile.problem.visibility.stripes;
  int const longest_class = class_of(tile.problem.padded_length);
  kernels::for_each_block<Block::workers>(
      launch, "attention.documents", places == nullptr ? 0 : 1, KOKKOS_LAMBDA(Block const& block) {
        auto* const firsts = tile.starts + 1 + queries;
        int const documents = number_in_order(
            block, queries,
            [&](Index i) { return places[i].example >= 0 && places[i].before < stripes; },
            [&](Index i, int number) { firsts[number] = static_cast<std::int32_t>(i); });
        int sorted = 0;
        for (int length = longest_class; length >= 0; --length) {
          block.barrier();
          auto const has_length = [&](Index i) {
            return class_of(places[firsts[i]].before + places[firsts[i]].after + 1) == length;
          };
          sorted += number_in_order(block, documents, has_length, [&](Index i, int number) {
            tile.starts[1 + sorted + number] = firsts[i];
          });
        }
        block.once([&] { tile.starts[0] = documents; });
      });
  kernels::for_each_block<Block::workers>(
      launch, "attention.visible_keys", mask == nullptr ? 0 : sequences,
      KOKKOS_LAMBDA(Block const& block) {
        auto const of = tile.sequence_as_stored(block.index);
        int const left = number_in_order(
            block, of.stored_keys, [&](Index i) { return mask[of.first_key + i] != 0; },
            [&](Index i, int key) {
              tile.order[of.first_key + key] = static_cast<std::int32_t>(i);
            });
        block.once([&] { tile.visible[block.index] = left; });
      });
  bool const has_strays = places != nullptr || (mask != nullptr && tile.backward);
  for_each_row(
      launch, "attention.clear", has_strays ? keys : 0, 1, KOKKOS_LAMBDA(Row const& row) {
        auto const& p = tile.problem;
        bool const is_filler =
            places != nullptr && row.index < queries && places[row.index].example < 0;
        bool const is_hidden = mask != nullptr && mask[row.index] == 0;
        if (is_filler) {
          clear_words(row, token_in(tile.backward ? p.d_q : p.out, row.index),
                      p.heads * (tile.backward ? p.head_dim : p.value_dim));
          if (!tile.backward)
            row.each(p.heads, [&](Index head) { log_sum_of(p, 0, head, row.index) = 0; });
        }
        if (tile.backward && (is_filler || is_hidden || stripes > 1)) {
          clear_words(row, token_in(p.d_k, row.index), p.kv_heads * p.head_dim);
          clear_words(row, token_in(p.d_v, row.index), p.kv_heads * p.value_dim);
        }
      });
}

void stage_inputs(Launch const& launch, AttentionTile const& tile) {
  Index const tokens = std::max(tile.tiling.queries, tile.tiling.keys);
  int const last = tile.backward ? Name::d_out : Name::v;
  for_each_row(
      launch, "attention.stage", tile.tiling.sequences * tokens, 1, KOKKOS_LAMBDA(Row const& row) {
        auto const of = tile.sequence(row.index / tokens);
        for (int name = Name::q; name <= last; ++name) {
          StagedToken const token(tile, name, row.index / tokens, of, row.index % tokens);
          if (token.stored != nullptr) {
            token.stage(row);
          } else if (token.is_read) {
            clear_words(row, token.staged, token.width);
          }
        }
      });
}

void describe_band(Launch const& launch, AttentionTile const& tile) {
  RandomStream const stream(launch.step.seed, launch.step.step, launch.node_key);
  Index const each = tile.backward ? tile.tiling.heads * tile.tiling.band : 1;
  for_each(
      launch, "attention.band", tile.tiling.sequences * each, KOKKOS_LAMBDA(Index i) {
        auto const& p = tile.problem;
        auto const of = tile.sequence(i / each);
        if (tile.backward) {
          Index const query = tile.first_query + i % tile.tiling.band;
          bool const has_keys = query < of.queries && of.keys > 0;
          Index const head = i % each / tile.tiling.band;
          tile.log_sum[i] = has_keys ? stored_log_sum(tile, of.first_query + query, head) : 0;
        }
        if (i % each > 0) return;
        // An empty sequence gets one token of zeros, whose results are zeros.
        auto const at_least_one = [](Index n) { return static_cast<std::int32_t>(n > 0 ? n : 1); };
        tile.query_lengths[i / each] = at_least_one(tile.band_queries(of));
        tile.key_lengths[i / each] = at_least_one(tile.band_keys(of));
        if (i > 0) return;
        Place first{.example = static_cast<std::int32_t>(p.first_example + tile.first_sequence)};
        if (p.visibility.places != nullptr) first = p.visibility.places[of.first_query];
        Index const head = p.first_head + tile.first_head();
        tile.seed[0] =
            static_cast<Index>(stream.bits((head << 32) + first.index, first.example) / 2);
        tile.seed[2] = 0;
      });
}

void write_dropout_mask(Launch const& launch, AttentionTile const& tile) {
  if (tile.problem.dtype == DType::bf16) return write_mask_as<BFloat16>(launch, tile);
  write_mask_as<Float16>(launch, tile);
}

void add_key_gradients(Launch const& launch, AttentionTile const& tile) {
  if (tile.problem.dtype == DType::bf16) return add_key_gradients_as<BFloat16>(launch, tile);
  add_key_gradients_as<Float16>(launch, tile);
}

void join_stripe(Launch const& launch, AttentionTile const& tile) {
  if (tile.problem.dtype == DType::bf16) return join_stripe_as<BFloat16>(launch, tile);
  join_stripe_as<Float16>(launch, tile);
}

void unstage_results(Launch const& launch, AttentionTile const& tile) {
  Index const tokens = std::max(tile.tiling.queries, tile.tiling.keys);
  int const first = tile.backward ? Name::d_q : Name::out;
  int const last = tile.backward ? Name::d_v : Name::out;
  for_each_row(
      launch, "attention.unstage", tile.tiling.sequences * tokens, 1,
      KOKKOS_LAMBDA(Row const& row) {
        Index const index = row.index / tokens;
        Index const query = row.index % tokens;
        auto const of = tile.sequence(index);
        for (int name = first; name <= last; ++name) {
          StagedToken const token(tile, name, index, of, query);
          if (token.stored != nullptr) token.unstage(row);
        }
        if (tile.backward || query >= of.queries) return;
        auto const* const sums =
            tile.log_sum + (index * tile.tiling.queries + query) * tile.tiling.heads;
        row.each(tile.tiling.heads, [&](Index head) {
          float& stored = stored_log_sum(tile, of.first_query + query, head);
          float const own = of.keys > 0 ? sums[head] : -INFINITY;
          stored = tile.stripe == tile.own_stripe ? own : joined_log_sum(stored, own);
        });
      });
}

}  // namespace keel::cuda
