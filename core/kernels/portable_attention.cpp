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
      : Attention(problem), sight(sight_of(problem)), drop(launch, problem.dropout) {}

  KEEL_INLINE Query query(Index index) const {
    return {index / queries / heads, index / queries % heads, index % queries};
  }
  KEEL_INLINE Index index(Query const& of) const {
    return (of.example * heads + of.head) * queries + of.token;
  }
  KEEL_INLINE float& log_total(Query const& of) const {
    return log_sum_of(*this, of.example, of.head, of.token);
  }
  KEEL_INLINE bool hidden(Index example, Index key) const {
    return mask != nullptr && mask[example * keys + key] == 0;
  }

  /// Calls visit(key) for each that a query sees.
  template <class Visit>
  KEEL_INLINE void each_key(Query const& of, Visit const& visit) const {
    for (Index stripe = 0; stripe < sight.stripes(); ++stripe) {
      auto const seen = sight.keys(of.example, of.token, stripe);
      for (Index key = seen.first; key < seen.end; ++key) {
        if (!hidden(of.example, key)) visit(key);
      }
    }
  }

  /// A query's vector in a tensor whose heads are so wide, or a key's.
  KEEL_INLINE T* at(HeadsRef const& tensor, Index width, Query const& of) const {
    return static_cast<T*>(tensor.data) + (of.example * queries + of.token) * tensor.token_stride +
           of.head * width;
  }
  KEEL_INLINE T* at(HeadsRef const& tensor, Index width, Query const& of, Index key) const {
    return static_cast<T*>(tensor.data) +
           key_row(*this, of.example, of.token, key) * tensor.token_stride +
           of.head / (heads / kv_heads) * width;
  }

  KEEL_INLINE static float dot(Row const& row, Index width, T const* a, T const* b) {
    return row.sum(width, [&](Index j) { return a[j] * b[j]; });
  }
  KEEL_INLINE float score(Row const& row, Query const& of, Index key) const {
    return scale * dot(row, head_dim, at(q, head_dim, of), at(k, head_dim, of, key));
  }
  /// The dot product of the output's gradient and some values.
  KEEL_INLINE float pull(Row const& row, Query const& of, T const* values) const {
    return dot(row, value_dim, at(d_out, value_dim, of), values);
  }
  KEEL_INLINE float kept(Query const& of, Index key) const {
    if (dropout == 0) return 1;
    auto const line = dropout_line(*this, sight, of.example, of.head, of.token);
    return drop(line.example, line.origin + sight.token_of_key(key, sight.stripe_of_key(key)));
  }

  struct Weights {
    float value, score;  // of the output's gradient in the value's, and the score's gradient
  };

  /// `shift` is the dot product of the query's output and its gradient.
  KEEL_INLINE Weights backward(Row const& row, Query const& of, Index key, float shift) const {
    float const chance = math::exp(score(row, of, key) - log_total(of));
    float const factor = kept(of, key);
    return {chance * factor, chance * (factor * pull(row, of, at(v, value_dim, of, key)) - shift)};
  }

  Sight sight;
  DropoutMask drop;
};

/// Some features of a query's output over the keys so far, before it is divided by `total`.
struct Attended {
  template <class T>
  KEEL_INLINE void add(Row const& row, float score, T const* vector, float weight_of_vector,
                       float weight_in_total = 1) {
    float const higher = fmaxf(most, score);
    float const keep = math::exp(most - higher);
    float const weight = math::exp(score - higher);
    total = total * keep + weight * weight_in_total;
    most = higher;
    out.add(row, weight * weight_of_vector, vector, keep);
  }

  template <class T>
  KEEL_INLINE void add_key(Row const& row, Operands<T> const& p, Query const& query, Index key) {
    add(row, p.score(row, query, key), p.at(p.v, p.value_dim, query, key), p.kept(query, key));
  }

  template <class T>
  KEEL_INLINE void finish(Row const& row, Operands<T> const& p, Query const& query) {
    out.store(row, p.at(p.out, p.value_dim, query), total == 0 ? 0 : 1 / total);
    bool const is_filler = p.sight.is_filler(query.example, query.token);
    row.once([&] { p.log_total(query) = is_filler ? 0 : most + logf(total); });
  }

  Sums out;
  float most = -INFINITY;
  float total = 0;
};

/// Gives each query several rows of workers, each with a part of the keys, and then joins them.
template <class T>
void forward_in_parts(Launch const& launch, Attention const& problem, Index parts) {
  Operands<T> const p(launch, problem);
  Index const rows = p.batch * p.heads * p.queries;
  Index const size = p.value_dim + 2;
  auto* const results = scratch_of<float>(launch, rows * parts * size * 4);
  for_each_row(
      launch, "attention.parts", rows * parts, p.keys / parts * p.head_dim,
      KOKKOS_LAMBDA(Row const& row) {
        auto const query = p.query(row.index / parts);
        auto const seen = p.sight.keys(query.example, query.token, 0);
        Index const part = row.index % parts;
        Index const end = seen.first + seen.size() * (part + 1) / parts;
        float* const result = results + row.index * size;
        for (Index first = 0; first < p.value_dim; first += Sums::features) {
          Attended own{Sums(first, p.value_dim)};
          for (Index key = seen.first + seen.size() * part / parts; key < end; ++key) {
            if (!p.hidden(query.example, key)) own.add_key(row, p, query, key);
          }
          own.out.store(row, result + 2, 1);
          row.once([&] {
            result[0] = own.most;
            result[1] = own.total;
          });
        }
      });
  for_each_row(
      launch, "attention.join_parts", rows, parts * p.head_dim, KOKKOS_LAMBDA(Row const& row) {
        for (Index first = 0; first < p.value_dim; first += Sums::features) {
          Attended all{Sums(first, p.value_dim)};
          for (Index part = 0; part < parts; ++part) {
            float const* const result = results + (row.index * parts + part) * size;
            if (result[1] != 0) all.add(row, result[0], result + 2, 1, result[1]);
          }
          all.finish(row, p, p.query(row.index));
        }
      });
}

template <class T>
void forward(Launch const& launch, Attention const& problem) {
  Index const rows = problem.batch * problem.heads * problem.queries;
  if (Row::workers > 1 && problem.visibility.cached) {
    Index const parts = scratch::key_parts(rows, problem.keys);
    if (parts > 1) return forward_in_parts<T>(launch, problem, parts);
  }
  Operands<T> const p(launch, problem);
  for_each_row(
      launch, "attention", rows, p.keys * p.head_dim, KOKKOS_LAMBDA(Row const& row) {
        auto const query = p.query(row.index);
        for (Index first = 0; first < p.value_dim; first += Sums::features) {
          Attended all{Sums(first, p.value_dim)};
          p.each_key(query, [&](Index key) { all.add_key(row, p, query, key); });
          all.finish(row, p, query);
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
        float const shift = p.pull(row, query, p.at(p.out, p.value_dim, query));
        row.once([&] { shifts[row.index] = shift; });
        for (Index first = 0; first < p.head_dim; first += Sums::features) {
          Sums d_q(first, p.head_dim);
          p.each_key(query, [&](Index key) {
            d_q.add(row, p.backward(row, query, key, shift).score,
                    p.at(p.k, p.head_dim, query, key));
          });
          d_q.store(row, p.at(p.d_q, p.head_dim, query), p.scale);
        }
      });

  Index const group = p.heads / p.kv_heads;
  for_each_row(
      launch, "attention.key_gradient", p.batch * p.kv_heads * p.keys, p.queries * p.head_dim,
      KOKKOS_LAMBDA(Row const& row) {
        Index const key = row.index % p.keys;
        Index const example = row.index / p.keys / p.kv_heads;
        auto const readers =
            p.sight.readers(example, {0, p.queries}, {key, key + 1}, p.sight.stripe_of_key(key));
        Query const lead{example, row.index / p.keys % p.kv_heads * group, readers.first};
        Index const reading_heads = p.hidden(example, key) ? 0 : group;
        for (Index first = 0; first < p.head_dim; first += Sums::features) {
          Sums d_k(first, p.head_dim);
          Sums d_v(first, p.value_dim);
          for (auto query = lead; query.head < lead.head + reading_heads; ++query.head) {
            for (query.token = lead.token; query.token < readers.end; ++query.token) {
              auto const weights = p.backward(row, query, key, shifts[p.index(query)]);
              d_k.add(row, weights.score, p.at(p.q, p.head_dim, query));
              d_v.add(row, weights.value, p.at(p.d_out, p.value_dim, query));
            }
          }
          d_k.store(row, p.at(p.d_k, p.head_dim, lead, key), p.scale);
          d_v.store(row, p.at(p.d_v, p.value_dim, lead, key), 1);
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
