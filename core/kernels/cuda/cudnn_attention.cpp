#include "kernels/cuda/fused_attention.hpp"

#if __has_include(<cudnn_frontend.h>)

// Serialising graphs is of no use here, and slow to compile.
#define CUDNN_FRONTEND_SKIP_JSON_LIB
#include <cudnn_frontend.h>

#include <array>
#include <stdexcept>
#include <unordered_map>

#include "device/cuda/handles.hpp"

namespace keel::cuda {
namespace {

namespace frontend = cudnn_frontend;
using frontend::graph::Graph;
using frontend::graph::Tensor_attributes;

enum Operand : std::int64_t { q = 1, k, v, out, log_sum, d_out, d_q, d_k, d_v };

/// It lives as long as the process, like the stream that it is tied to. Null if cuDNN cannot start.
cudnnHandle_t handle() {
  static auto* const made = []() -> cudnnHandle_t {
    cudnnHandle_t fresh = nullptr;
    bool const ready = cudnnCreate(&fresh) == CUDNN_STATUS_SUCCESS &&
                       cudnnSetStream(fresh, kernel_stream()) == CUDNN_STATUS_SUCCESS;
    return ready ? fresh : nullptr;
  }();
  return made;
}

/// cuDNN orders dimensions [batch, heads, tokens, head_dim], whatever their strides.
Tensor_attributes& lay_out(Tensor_attributes& tensor, Attention const& p, Operand operand,
                           HeadsRef const& heads) {
  bool const of_keys = operand == k || operand == v || operand == d_k || operand == d_v;
  auto const tokens = of_keys ? p.keys : p.queries;
  return tensor.set_uid(operand)
      .set_dim({p.batch, of_keys ? p.kv_heads : p.heads, tokens, p.head_dim})
      .set_stride({tokens * heads.token_stride, p.head_dim, heads.token_stride, 1});
}

Tensor_attributes& lay_out_log_sum(Tensor_attributes& tensor, Attention const& p) {
  return tensor.set_uid(log_sum)
      .set_dim({p.batch, p.heads, p.queries, 1})
      .set_stride({p.queries * p.log_sum.token_stride, 1, p.log_sum.token_stride, 1})
      .set_data_type(frontend::DataType_t::FLOAT);
}

void describe(Graph& graph, Attention const& p, bool backward) {
  graph
      .set_io_data_type(p.dtype == DType::bf16 ? frontend::DataType_t::BFLOAT16
                                               : frontend::DataType_t::HALF)
      .set_intermediate_data_type(frontend::DataType_t::FLOAT)
      .set_compute_data_type(frontend::DataType_t::FLOAT);
  auto const input = [&](Operand operand, HeadsRef const& heads) {
    Tensor_attributes tensor;
    return graph.tensor(lay_out(tensor, p, operand, heads));
  };
  if (!backward) {
    auto const results = graph.sdpa(input(q, p.q), input(k, p.k), input(v, p.v),
                                    frontend::graph::SDPA_attributes()
                                        .set_generate_stats(true)
                                        .set_attn_scale(p.scale)
                                        .set_causal_mask(p.visibility.causal));
    lay_out(*results[0], p, out, p.out).set_output(true);
    lay_out_log_sum(*results[1], p).set_output(true);
    return;
  }
  Tensor_attributes statistics;
  auto const results =
      graph.sdpa_backward(input(q, p.q), input(k, p.k), input(v, p.v), input(out, p.out),
                          input(d_out, p.d_out), graph.tensor(lay_out_log_sum(statistics, p)),
                          frontend::graph::SDPA_backward_attributes()
                              .set_deterministic_algorithm(true)
                              .set_attn_scale(p.scale)
                              .set_causal_mask(p.visibility.causal));
  lay_out(*results[0], p, d_q, p.d_q).set_output(true);
  lay_out(*results[1], p, d_k, p.d_k).set_output(true);
  lay_out(*results[2], p, d_v, p.d_v).set_output(true);
}

/// A graph with the first plan that cuDNN's heuristics offer. Timing the plans would make the
/// choice, and so the bits, differ between runs.
struct Built {
  Graph graph;
  std::string refusal;
  std::int64_t workspace_bytes = 0;
  std::unordered_map<std::int64_t, void*> addresses;

  Built(Attention const& problem, bool backward) {
    describe(graph, problem, backward);
    auto status = graph.validate();
    if (status.is_good()) status = graph.build_operation_graph(handle());
    if (status.is_good()) status = graph.create_execution_plans({frontend::HeurMode_t::A});
    if (status.is_good()) {
      graph.deselect_numeric_notes({frontend::NumericalNote_t::NONDETERMINISTIC});
      status = graph.check_support();
    }
    if (status.is_good()) status = graph.build_plans();
    if (status.is_good()) status = graph.get_workspace_size(workspace_bytes);
    if (status.is_bad())
      refusal = "it has no repeatable kernel for this problem (" + status.get_message() + ")";
  }
};

Built& built_for(Attention const& p, bool backward) {
  using Key = std::tuple<bool, DType, bool, float, std::array<std::int64_t, 15>>;
  // Never destroyed: cuDNN may have shut down by the time that statics are.
  static auto& known = *new std::map<Key, Built>;
  Key const key{
      backward,
      p.dtype,
      p.visibility.causal,
      p.scale,
      {p.batch, p.queries, p.keys, p.heads, p.kv_heads, p.head_dim, p.q.token_stride,
       p.k.token_stride, p.v.token_stride, p.out.token_stride, p.d_out.token_stride,
       p.d_q.token_stride, p.d_k.token_stride, p.d_v.token_stride, p.log_sum.token_stride}};
  return known.try_emplace(key, p, backward).first->second;
}

}  // namespace

std::string cudnn_attention(Attention const& problem, bool backward,
                            std::span<std::byte> workspace) {
  if (handle() == nullptr) return "the library does not start";
  Built& built = built_for(problem, backward);
  if (!built.refusal.empty()) return built.refusal;
  if (built.workspace_bytes > std::ssize(workspace))
    return "it wants more workspace than was planned";
  auto& at = built.addresses;
  at[q] = problem.q.data;
  at[k] = problem.k.data;
  at[v] = problem.v.data;
  at[out] = problem.out.data;
  at[log_sum] = problem.log_sum.data;
  if (backward) {
    at[d_out] = problem.d_out.data;
    at[d_q] = problem.d_q.data;
    at[d_k] = problem.d_k.data;
    at[d_v] = problem.d_v.data;
  }
  auto status = built.graph.execute(handle(), at, workspace.data());
  if (status.is_bad()) throw std::runtime_error("cuDNN failed: " + status.get_message());
  return "";
}

}  // namespace keel::cuda

#else

std::string keel::cuda::cudnn_attention(Attention const& /*problem*/, bool /*backward*/,
                                        std::span<std::byte> /*workspace*/) {
  return "this build did not find cudnn_frontend.h";
}

#endif
