#include "kernels/attention.hpp"
#include "kernels/dropout.hpp"
#include "kernels/loops.hpp"
#include "kernels/math.hpp"

// The portable kernels give a row's workers one query, or one key, and stream the other side past
// it. They keep their sums in registers, a tile of features at a time.
namespace keel {
namespace kernels {
namespace {

/// Running sums of vectors, shared out among a row's workers.
class Sums {
 public:
  static constexpr int features = 128;

  /// For features [first, first + features) of `total`.
  KEEL_INLINE Sums(Index first, Index total) : first_(first), total_(total) {}

  template <class T>
  KEEL_INLINE void add(Row const& row, float weight, T const* vector, float keep = 1) {
    each(row, [&](float& sum, Index j) { sum = sum * keep + weight * vector[j]; });
  }

  template <class T>
  KEEL_INLINE void store(Row const& row, T* vector, float factor) {
    each(row, [&](float& sum, Index j) { vector[j] = sum * factor; });
  }

 private:
  static constexpr int slots = features / Row::workers;

  template <class Visit>
  KEEL_INLINE void each(Row const& row, Visit const& visit) {
    row.each(Row::workers, [&](Index worker) {
      for (int slot = 0; slot < slots; ++slot) {
        Index const j = first_ + slot * Row::workers + worker;
        if (j < total_) visit(sums_[slot], j);
      }
    });
  }

  float sums_[slots] = {};
  Index first_, total_;
};

/// One query of one head.
struct Query {
  Index example, head, token;
};

template <class T>
struct Operands : Attention {
  Operands(Launch const& launch, Attention const& problem)
      : Attention(problem), drop(launch, problem.dropout) {}

  /// Queries are numbered as in log_sum.
  KEEL_INLINE Query query(Index index) const {
    return {index / queries / heads, index / queries % heads, index % queries};
  }
  KEEL_INLINE Index index(Query const& of) const {
    return (of.example * heads + of.head) * queries + of.token;
  }
  KEEL_INLINE Index keys_before(Query const& of) const { return causal ? of.token + 1 : keys; }
  KEEL_INLINE bool hidden(Index example, Index key) const {
    return mask != nullptr && mask[example * keys + key] == 0;
  }

  KEEL_INLINE T* at(HeadsRef const& tensor, Query const& of) const {
    return static_cast<T*>(tensor.data) + (of.example * queries + of.token) * tensor.token_stride +
           of.head * head_dim;
  }
  KEEL_INLINE T* at(HeadsRef const& tensor, Query const& of, Index key) const {
    return static_cast<T*>(tensor.data) + (of.example * keys + key) * tensor.token_stride +
           of.head / (heads / kv_heads) * head_dim;
  }

  KEEL_INLINE float dot(Row const& row, T const* a, T const* b) const {
    return row.sum(head_dim, [&](Index j) { return a[j] * b[j]; });
  }
  KEEL_INLINE float score(Row const& row, Query const& of, Index key) const {
    return scale * dot(row, at(q, of), at(k, of, key));
  }
  KEEL_INLINE float kept(Query const& of, Index key) const {
    if (dropout == 0) return 1;
    return drop(first_example + of.example,
                ((first_head + of.head) * queries + of.token) * keys + key);
  }

  struct Weights {
    float value, score;  // of the output's gradient in the value's, and the score's gradient
  };

  /// `shift` is the dot product of the query's output and its gradient.
  KEEL_INLINE Weights backward(Row const& row, Query const& of, Index key, float shift) const {
    float const chance = math::exp(score(row, of, key) - log_sum[index(of)]);
    float const factor = kept(of, key);
    return {chance * factor, chance * (factor * dot(row, at(d_out, of), at(v, of, key)) - shift)};
  }

  DropoutMask drop;
};

template <class T>
void forward(Launch const& launch, Attention const& problem) {
  Operands<T> const p(launch, problem);
  for_each_row(
      launch, "attention", p.batch * p.heads * p.queries, p.keys * p.head_dim,
      KOKKOS_LAMBDA(Row const& row) {
        auto const query = p.query(row.index);
        for (Index first = 0; first < p.head_dim; first += Sums::features) {
          Sums out(first, p.head_dim);
          float most = -INFINITY;
          float total = 0;
          for (Index key = 0; key < p.keys_before(query); ++key) {
            if (p.hidden(query.example, key)) continue;
            float const score = p.score(row, query, key);
            float const higher = fmaxf(most, score);
            float const keep = math::exp(most - higher);
            float const weight = math::exp(score - higher);
            total = total * keep + weight;
            most = higher;
            out.add(row, weight * p.kept(query, key), p.at(p.v, query, key), keep);
          }
          out.store(row, p.at(p.out, query), total == 0 ? 0 : 1 / total);
          row.once([&] { p.log_sum[row.index] = most + logf(total); });
        }
      });
}

template <class T>
void backward(Launch const& launch, Attention const& problem) {
  Operands<T> const p(launch, problem);
  Index const rows = p.batch * p.heads * p.queries;
  auto* const shifts = scratch_of<float>(launch, rows * 4);
  for_each_row(
      launch, "attention.query_gradient", rows, p.keys * p.head_dim, KOKKOS_LAMBDA(Row const& row) {
        auto const query = p.query(row.index);
        float const shift = p.dot(row, p.at(p.out, query), p.at(p.d_out, query));
        row.once([&] { shifts[row.index] = shift; });
        for (Index first = 0; first < p.head_dim; first += Sums::features) {
          Sums d_q(first, p.head_dim);
          for (Index key = 0; key < p.keys_before(query); ++key) {
            if (p.hidden(query.example, key)) continue;
            d_q.add(row, p.backward(row, query, key, shift).score, p.at(p.k, query, key));
          }
          d_q.store(row, p.at(p.d_q, query), p.scale);
        }
      });

  Index const group = p.heads / p.kv_heads;
  for_each_row(
      launch, "attention.key_gradient", p.batch * p.kv_heads * p.keys, p.queries * p.head_dim,
      KOKKOS_LAMBDA(Row const& row) {
        Index const key = row.index % p.keys;
        Query const lead{row.index / p.keys / p.kv_heads, row.index / p.keys % p.kv_heads * group,
                         p.causal ? key : 0};
        Index const readers = p.hidden(lead.example, key) ? 0 : group;
        for (Index first = 0; first < p.head_dim; first += Sums::features) {
          Sums d_k(first, p.head_dim);
          Sums d_v(first, p.head_dim);
          for (auto query = lead; query.head < lead.head + readers; ++query.head) {
            for (query.token = lead.token; query.token < p.queries; ++query.token) {
              auto const weights = p.backward(row, query, key, shifts[p.index(query)]);
              d_k.add(row, weights.score, p.at(p.q, query));
              d_v.add(row, weights.value, p.at(p.d_out, query));
            }
          }
          d_k.store(row, p.at(p.d_k, lead, key), p.scale);
          d_v.store(row, p.at(p.d_v, lead, key), 1);
        }
      });
}

}  // namespace

}  // namespace kernels

void portable::attention_forward(Launch const& launch, Attention const& problem) {
  with_float_type(problem.dtype,
                  [&](auto zero) { kernels::forward<decltype(zero)>(launch, problem); });
}

void portable::attention_backward(Launch const& launch, Attention const& problem) {
  with_float_type(problem.dtype,
                  [&](auto zero) { kernels::backward<decltype(zero)>(launch, problem); });
}

}  // namespace keel
