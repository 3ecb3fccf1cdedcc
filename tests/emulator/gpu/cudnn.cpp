// cuDNN's attention as its manual defines it. Results that it leaves undefined are NaN here, and a
// NaN in the padding that it may read spreads to the results.

#include <algorithm>
#include <cmath>
#include <cstring>
#include <emulator.hpp>
#include <keel/half.hpp>
#include <keel/random.hpp>
#include <vector>

#include "../../doubles/doubles.hpp"
#include "kernels/cuda/attention_library.hpp"

namespace keel::cuda {
namespace {

using Index = std::int64_t;
using Name = FusedOperand;

/// One sequence of a call.
template <class T>
class Attender {
 public:
  Attender(FusedShape const& shape, FusedAddresses const& at, Index sequence)
      : s_(shape),
        at_(at),
        sequence_(sequence),
        queries_(length(Name::query_lengths, shape.queries)),
        keys_(length(Name::key_lengths, shape.keys)),
        d_k_(shape.kv_heads * keys_ * shape.head_dim),
        d_v_(d_k_) {}

  void run() {
    if (queries_ < 1 || queries_ > s_.queries || keys_ < 1 || keys_ > s_.keys)
      emulator::fault("cuDNN was given a length outside its tensor");
    for (Index head = 0; head < s_.heads; ++head) {
      for (Index query = 0; query < s_.queries; ++query) {
        if (query >= queries_) {
          std::fill_n(vector(s_.backward ? Name::d_q : Name::out, query, head), s_.head_dim, NAN);
        } else {
          attend(head, query);
        }
      }
    }
    for (Index i = 0; s_.backward && i < s_.keys * s_.kv_heads * s_.head_dim; ++i) {
      Index const key = i / (s_.kv_heads * s_.head_dim);
      Index const within = i % (s_.kv_heads * s_.head_dim);
      vector(Name::d_k, key, 0)[within] = key < keys_ ? d_k_[i] : NAN;
      vector(Name::d_v, key, 0)[within] = key < keys_ ? d_v_[i] : NAN;
    }
  }

 private:
  Index length(Name::Name name, Index whole) const {
    return s_.has_lengths ? static_cast<std::int32_t*>(at_[name])[sequence_] : whole;
  }

  T* vector(Name::Name name, Index token, Index head) const {
    auto const& strides = s_.strides[name];
    return static_cast<T*>(at_[name]) + sequence_ * strides.sequence + token * strides.token +
           head * s_.head_dim;
  }

  float dot(T const* a, T const* b) const {
    float sum = 0;
    for (Index j = 0; j < s_.head_dim; ++j) sum += a[j] * b[j];
    return sum;
  }

  bool sees(Index query, Index key) const {
    Index const diagonal = query + (s_.queries == s_.keys ? 0 : keys_ - queries_);
    if (key >= keys_ || (s_.causal && key > diagonal)) return false;
    return s_.window == 0 || std::abs(key - diagonal) < s_.window;
  }

  float kept(Index head, Index query, Index key) const {
    if (s_.dropout == 0) return 1;
    Index const index = ((sequence_ * s_.heads + head) * s_.queries + query) * s_.keys + key;
    if (s_.repeatable) return static_cast<T*>(at_[Name::kept])[index] / (1 - s_.dropout);
    RandomStream const own(*static_cast<Index*>(at_[Name::seed]),
                           *static_cast<Index*>(at_[Name::offset]), 0);
    return own.uniform(index) < s_.dropout ? 0 : 1 / (1 - s_.dropout);
  }

  void attend(Index head, Index query) {
    Index const kv_head = head / (s_.heads / s_.kv_heads);
    Index const read = std::min(s_.keys, (keys_ + 127) / 128 * 128);
    T const* const q = vector(Name::q, query, head);
    std::vector<float> scores(read);
    for (Index key = 0; key < read; ++key)
      scores[key] = sees(query, key) ? s_.scale * dot(q, vector(Name::k, key, kv_head)) : -INFINITY;
    float& log_sum = log_sum_of(head, query);
    if (!s_.backward) {
      float const most = *std::max_element(scores.begin(), scores.end());
      float total = 0;
      for (float const score : scores) total += std::exp(score - most);
      log_sum = most + std::log(total);
    }
    T const* const d_out = s_.backward ? vector(Name::d_out, query, head) : nullptr;
    float const shift = s_.backward ? dot(d_out, vector(Name::out, query, head)) : 0;
    std::vector<float> sums(s_.head_dim);
    for (Index key = 0; key < read; ++key) {
      float const chance = std::exp(scores[key] - log_sum);
      float const factor = kept(head, query, key);
      T const* const k = vector(Name::k, key, kv_head);
      T const* const v = vector(Name::v, key, kv_head);
      if (!s_.backward) {
        for (Index j = 0; j < s_.head_dim; ++j) sums[j] += chance * factor * v[j];
        continue;
      }
      float const d_score = s_.scale * chance * (factor * dot(d_out, v) - shift);
      for (Index j = 0; j < s_.head_dim; ++j) {
        sums[j] += d_score * k[j];
        if (key >= keys_) continue;
        d_k_[(key * s_.kv_heads + kv_head) * s_.head_dim + j] += d_score * q[j];
        d_v_[(key * s_.kv_heads + kv_head) * s_.head_dim + j] += chance * factor * d_out[j];
      }
    }
    std::copy(sums.begin(), sums.end(), vector(s_.backward ? Name::d_q : Name::out, query, head));
  }

  float& log_sum_of(Index head, Index query) const {
    auto const& strides = s_.strides[Name::log_sum];
    return static_cast<float*>(
        at_[Name::log_sum])[s_.backward
                                ? (sequence_ * s_.heads + head) * s_.queries + query
                                : sequence_ * strides.sequence + query * strides.token + head];
  }

  FusedShape const& s_;
  FusedAddresses const& at_;
  Index sequence_, queries_, keys_;
  std::vector<float> d_k_, d_v_;
};

struct StandIn : AttentionLibrary {
  FusedSupport support(FusedShape const& s) override {
    if (s.causal && s.queries != s.keys && s.dropout > 0) return {"it has no such kernel"};
    return {"", s.backward && s.repeatable ? 2 * s.batch * s.heads * s.queries * s.keys : 256};
  }

  void run(FusedShape const& shape, FusedAddresses const& at,
           std::span<std::byte> workspace) override {
    for (int name = 0; name < Name::count; ++name) {
      if (name != Name::log_sum && reinterpret_cast<std::uintptr_t>(at[name]) % 16 != 0)
        emulator::fault("cuDNN was given a misaligned tensor");
    }
    if (!(shape.scale > 0)) emulator::fault("cuDNN may scale its mask of -inf, and give NaN");
    if (shape.backward && !shape.causal && shape.keys % 128 == 64)
      emulator::fault("cuDNN's backward pass on Hopper can give NaN for this number of keys");
    doubles::enqueue(nullptr, [shape, at, workspace, used = support(shape).workspace_bytes] {
      std::memset(workspace.data(), 0xff, used);
      for (Index sequence = 0; sequence < shape.batch; ++sequence) {
        if (shape.dtype == DType::bf16) {
          Attender<BFloat16>(shape, at, sequence).run();
        } else {
          Attender<Float16>(shape, at, sequence).run();
        }
      }
      return true;
    });
  }
};

}  // namespace

int cudnn_version() { return Target{}.cudnn; }

AttentionLibrary& cudnn() {
  static StandIn library;
  return library;
}

}  // namespace keel::cuda
