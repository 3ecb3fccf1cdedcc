#include "kernels/cuda/fused_attention.hpp"

#include <algorithm>
#include <cstdint>
#include <utility>

#include "base/arithmetic.hpp"
#include "kernels/cuda/trial.hpp"

namespace keel::cuda {
namespace {

constexpr char const* subject = "cuDNN's attention";

bool aligned(HeadsRef const& heads) {
  return reinterpret_cast<std::uintptr_t>(heads.data) % 16 == 0 && heads.token_stride % 8 == 0;
}

/// The library's dropout masks would depend on the layout, and its rows with no keys would be NaN.
bool suits(Attention const& p) {
  auto const operands = {p.q, p.k, p.v, p.out, p.d_out, p.d_q, p.d_k, p.d_v};
  bool const sees_whole_rows =
      p.mask == nullptr && p.visibility.places == nullptr && p.visibility.window == 0;
  return p.dtype != DType::f32 && p.dropout == 0 && sees_whole_rows && p.queries > 1 &&
         p.keys > 1 && p.head_dim % 8 == 0 &&
         std::all_of(operands.begin(), operands.end(), aligned);
}

/// Some examples from `example` on, and of each some key heads from `kv_head` on.
Attention slice(Attention p, std::int64_t example, std::int64_t examples, std::int64_t kv_head,
                std::int64_t kv_heads) {
  auto const group = p.heads / p.kv_heads;
  auto const shift = [&](HeadsRef& heads, std::int64_t tokens, std::int64_t head) {
    auto const elements = example * tokens * heads.token_stride + head * p.head_dim;
    heads.data = static_cast<std::byte*>(heads.data) + elements * size_of(p.dtype);
  };
  for (HeadsRef* heads : {&p.q, &p.out, &p.d_out, &p.d_q})
    shift(*heads, p.queries, kv_head * group);
  for (HeadsRef* heads : {&p.k, &p.v, &p.d_k, &p.d_v}) shift(*heads, p.keys, kv_head);
  p.log_sum.data = &log_sum_of(p, example, kv_head * group, 0);
  p.batch = examples;
  p.kv_heads = kv_heads;
  p.heads = kv_heads * group;
  return p;
}

/// Slices of one size need one plan, so the library takes either all of them or none.
std::int64_t largest_divisor(std::int64_t whole, std::int64_t most) {
  auto divisor = std::min(whole, most);
  while (whole % divisor != 0) --divisor;
  return divisor;
}

struct Results {
  explicit Results(Attention const& p)
      : out(p.dtype, p.batch * p.queries * p.heads * p.head_dim, 5),
        log_sum(DType::f32, p.batch * p.heads * p.queries, 6),
        d_q(p.dtype, p.batch * p.queries * p.heads * p.head_dim, 7),
        d_k(p.dtype, p.batch * p.keys * p.kv_heads * p.head_dim, 8),
        d_v(p.dtype, p.batch * p.keys * p.kv_heads * p.head_dim, 9) {}

  Attention into(Attention p) const {
    p.out = {out.data(), p.q.token_stride};
    p.log_sum = {log_sum.data(), p.heads};
    p.d_q = {d_q.data(), p.q.token_stride};
    p.d_k = {d_k.data(), p.k.token_stride};
    p.d_v = {d_v.data(), p.k.token_stride};
    return p;
  }

  TrialTensor out, log_sum, d_q, d_k, d_v;
};

}  // namespace

std::string FusedAttention::run_in_slices(Attention const& problem, bool backward,
                                          std::span<std::byte> workspace) const {
  if (!backward) return library_(problem, false, workspace);

  auto const group_bytes = 2 * (problem.heads / problem.kv_heads) * round_up(problem.queries, 128) *
                           round_up(problem.keys, 128);
  auto const groups = score_bytes_ / group_bytes;
  if (groups == 0) return "its repeatable backward pass needs too much memory at this length";
  auto const kv_heads = largest_divisor(problem.kv_heads, groups);
  auto const examples =
      kv_heads < problem.kv_heads ? 1 : largest_divisor(problem.batch, groups / kv_heads);
  for (std::int64_t example = 0; example < problem.batch; example += examples) {
    for (std::int64_t head = 0; head < problem.kv_heads; head += kv_heads) {
      auto refusal = library_(slice(problem, example, examples, head, kv_heads), true, workspace);
      if (!refusal.empty()) return refusal;
    }
  }
  return "";
}

std::string FusedAttention::try_out(Launch const& launch, Attention const& like) const {
  Attention p{.dtype = like.dtype,
              .batch = 2,
              .queries = 72,
              .keys = like.visibility.causal ? 72 : 40,
              .heads = 4,
              .kv_heads = like.heads == like.kv_heads ? 4 : 2,
              .head_dim = like.head_dim,
              .scale = 0.25F,
              .visibility = like.visibility};
  auto const query_width = p.heads * p.head_dim;
  auto const key_width = p.kv_heads * p.head_dim;
  TrialTensor const q(p.dtype, p.batch * p.queries * query_width, 1);
  TrialTensor const k(p.dtype, p.batch * p.keys * key_width, 2);
  TrialTensor const v(p.dtype, p.batch * p.keys * key_width, 3);
  TrialTensor const d_out(p.dtype, p.batch * p.queries * query_width, 4);
  p.q = {q.data(), query_width};
  p.k = {k.data(), key_width};
  p.v = {v.data(), key_width};
  p.d_out = {d_out.data(), query_width};

  constexpr std::int64_t workspace_bytes = 16 << 20;
  DeviceMemory const workspace(workspace_bytes, kernel_stream());
  Launch trial = launch;
  trial.scratch = {workspace.data(), workspace_bytes};
  Results const expected(p);
  Results const seen(p);
  synchronize(kernel_stream());
  portable::attention_forward(trial, expected.into(p));
  portable::attention_backward(trial, expected.into(p));
  for (bool const backward : {false, true}) {
    auto refusal = run_in_slices(seen.into(p), backward, trial.scratch);
    if (!refusal.empty()) return refusal;
  }
  for (auto const result :
       {&Results::out, &Results::log_sum, &Results::d_q, &Results::d_k, &Results::d_v}) {
    if (!agree(seen.*result, expected.*result, p.dtype))
      return "it gave a wrong result on a small problem";
  }
  return "";
}

bool FusedAttention::run(Launch const& launch, Attention const& problem, bool backward) {
  if (!suits(problem)) return false;
  auto const [verdict, untried] =
      trusted_.try_emplace({problem.dtype, problem.head_dim, problem.visibility.causal,
                            problem.heads != problem.kv_heads});
  std::string refusal;
  if (untried) {
    refusal = try_out(launch, problem);
    verdict->second = refusal.empty();
  }
  if (verdict->second) refusal = run_in_slices(problem, backward, launch.scratch);
  if (!refusal.empty() && !std::exchange(warned_, true)) warn_dropped(subject, refusal);
  return verdict->second && refusal.empty();
}

}  // namespace keel::cuda
