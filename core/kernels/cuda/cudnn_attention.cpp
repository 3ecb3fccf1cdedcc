#include "kernels/cuda/attention_library.hpp"

#if __has_include(<cudnn_frontend.h>)

// Serialising graphs is of no use here, and slow to compile.
#define CUDNN_FRONTEND_SKIP_JSON_LIB
#include <cudnn_frontend.h>

#include <map>
#include <stdexcept>
#include <unordered_map>

#include "device/cuda/handles.hpp"

namespace keel::cuda {
namespace {

namespace frontend = cudnn_frontend;
using frontend::DataType_t;
using frontend::graph::Graph;
using frontend::graph::Tensor_attributes;
using Name = FusedOperand::Name;

/// Writes a FusedShape as one of cuDNN's graphs.
class GraphWriter {
 public:
  GraphWriter(Graph& graph, FusedShape const& shape) : graph_(graph), shape_(shape) {
    graph.set_io_data_type(shape.dtype == DType::bf16 ? DataType_t::BFLOAT16 : DataType_t::HALF)
        .set_intermediate_data_type(DataType_t::FLOAT)
        .set_compute_data_type(DataType_t::FLOAT);
  }

  /// Returns the operands that the graph has.
  std::vector<Name> write() && {
    if (shape_.backward) {
      write_backward();
    } else {
      write_forward();
    }
    return std::move(used_);
  }

 private:
  void write_forward() {
    auto options = common<frontend::graph::SDPA_attributes>().set_generate_stats(true);
    if (takes_mask()) options.set_dropout(input(Name::kept), number(1 / (1 - shape_.dropout)));
    auto const results = graph_.sdpa(input(Name::q), input(Name::k), input(Name::v), options);
    lay_out(*results[0], Name::out).set_output(true);
    lay_out(*results[1], Name::log_sum).set_output(true);
  }

  void write_backward() {
    auto options = common<frontend::graph::SDPA_backward_attributes>();
    options.set_deterministic_algorithm(shape_.repeatable);
    if (takes_mask()) {
      options.set_dropout(input(Name::kept), number(1 / (1 - shape_.dropout)),
                          number(1 - shape_.dropout));
    }
    auto const results =
        graph_.sdpa_backward(input(Name::q), input(Name::k), input(Name::v), input(Name::out),
                             input(Name::d_out), input(Name::log_sum), options);
    lay_out(*results[0], Name::d_q).set_output(true);
    lay_out(*results[1], Name::d_k).set_output(true);
    lay_out(*results[2], Name::d_v).set_output(true);
  }

  bool takes_mask() const { return shape_.dropout > 0 && shape_.repeatable; }

  template <class Options>
  Options common() {
    Options options;
    options.set_attn_scale(shape_.scale);
    if (shape_.causal) {
      options.set_diagonal_band_right_bound(0);
      if (shape_.queries != shape_.keys)
        options.set_diagonal_alignment(frontend::DiagonalAlignment_t::BOTTOM_RIGHT);
    }
    if (shape_.window > 0) {
      options.set_diagonal_band_left_bound(shape_.window);
      if (!shape_.causal) options.set_diagonal_band_right_bound(shape_.window - 1);
    }
    if (shape_.has_lengths) {
      options.set_padding_mask(true)
          .set_seq_len_q(input(Name::query_lengths))
          .set_seq_len_kv(input(Name::key_lengths));
    }
    if (shape_.dropout > 0 && !takes_mask())
      options.set_dropout(shape_.dropout, input(Name::seed), input(Name::offset));
    return options;
  }

  static std::shared_ptr<Tensor_attributes> number(float value) {
    return std::make_shared<Tensor_attributes>(value);
  }

  std::shared_ptr<Tensor_attributes> input(Name name) {
    Tensor_attributes tensor;
    return graph_.tensor(lay_out(tensor, name));
  }

  /// cuDNN orders dimensions [batch, heads, tokens, head_dim], whatever their strides.
  Tensor_attributes& lay_out(Tensor_attributes& tensor, Name name) {
    auto const& s = shape_;
    used_.push_back(name);
    tensor.set_uid(name + 1);
    auto const dense = [&](std::vector<std::int64_t> const& dims) -> Tensor_attributes& {
      return tensor.set_dim(dims).set_stride(
          {dims[1] * dims[2] * dims[3], dims[2] * dims[3], dims[3], 1});
    };
    switch (name) {
      case Name::log_sum:
        dense({s.batch, s.heads, s.queries, 1}).set_data_type(DataType_t::FLOAT);
        if (!s.backward) tensor.set_stride({s.strides[name].sequence, 1, s.strides[name].token, 1});
        return tensor;
      case Name::query_lengths:
      case Name::key_lengths: return dense({s.batch, 1, 1, 1}).set_data_type(DataType_t::INT32);
      case Name::seed:
      case Name::offset: return dense({1, 1, 1, 1}).set_data_type(DataType_t::INT64);
      case Name::kept: return dense({s.batch, s.heads, s.queries, s.keys});
      default: break;
    }
    bool const of_keys = FusedOperand::has_keys(name);
    return tensor
        .set_dim(
            {s.batch, of_keys ? s.kv_heads : s.heads, of_keys ? s.keys : s.queries, s.head_dim})
        .set_stride({s.strides[name].sequence, s.head_dim, s.strides[name].token, 1});
  }

  Graph& graph_;
  FusedShape const& shape_;
  std::vector<Name> used_;
};

/// A graph with the first plan that cuDNN's heuristics offer. Timing the plans would make the
/// choice, and so the bits, differ between runs.
struct Built {
  Graph graph;
  std::vector<Name> operands;
  FusedSupport support;

  /// Without a handle, the graph needs device properties.
  void build(FusedShape const& shape, cudnnHandle_t handle) {
    operands = GraphWriter(graph, shape).write();
    auto status = graph.validate();
    if (status.is_good()) status = graph.build_operation_graph(handle);
    if (status.is_good()) status = graph.create_execution_plans({frontend::HeurMode_t::A});
    if (status.is_good()) {
      if (shape.repeatable)
        graph.deselect_numeric_notes({frontend::NumericalNote_t::NONDETERMINISTIC});
      status = graph.check_support();
    }
    if (status.is_good()) status = graph.build_plans();
    if (status.is_good()) status = graph.get_workspace_size(support.workspace_bytes);
    if (status.is_bad()) support.refusal = "it has no such kernel (" + status.get_message() + ")";
  }
};

class Cudnn : public AttentionLibrary {
 public:
  Cudnn() {
    bool const ready = cudnnCreate(&handle_) == CUDNN_STATUS_SUCCESS &&
                       cudnnSetStream(handle_, kernel_stream()) == CUDNN_STATUS_SUCCESS;
    if (!ready) handle_ = nullptr;
  }

  FusedSupport support(FusedShape const& shape) override {
    if (handle_ == nullptr) return {"the library does not start"};
    auto const [entry, is_new] = known_.try_emplace(shape);
    if (is_new) entry->second.build(shape, handle_);
    return entry->second.support;
  }

  void run(FusedShape const& shape, FusedAddresses const& at,
           std::span<std::byte> workspace) override {
    Built& built = known_.at(shape);
    std::unordered_map<std::int64_t, void*> addresses;
    for (Name const name : built.operands) addresses[name + 1] = at[name];
    auto status = built.graph.execute(handle_, addresses, workspace.data());
    if (status.is_bad()) throw std::runtime_error("cuDNN failed: " + status.get_message());
  }

 private:
  cudnnHandle_t handle_ = nullptr;
  std::map<FusedShape, Built> known_;
};

}  // namespace

int cudnn_version() { return static_cast<int>(cudnnGetVersion()); }

AttentionLibrary& cudnn() {
  // Never destroyed: cuDNN may have shut down by the time that statics are.
  static auto& library = *new Cudnn;
  return library;
}

FusedSupport cudnn_support(FusedShape const& shape, std::string const& device, int architecture) {
  auto const properties = std::make_shared<frontend::DeviceProperties>();
  if (auto status = properties->deserialize({device.begin(), device.end()}); status.is_bad())
    throw std::runtime_error("cuDNN cannot read the device's properties: " + status.get_message());
  Built built;
  built.graph.set_device_properties(properties).set_sm_version(architecture);
  built.build(shape, nullptr);
  return built.support;
}

}  // namespace keel::cuda

#else

namespace keel::cuda {
namespace {

struct Absent : AttentionLibrary {
  FusedSupport support(FusedShape const& /*shape*/) override {
    return {"this build did not find cudnn_frontend.h"};
  }
  void run(FusedShape const& /*shape*/, FusedAddresses const& /*at*/,
           std::span<std::byte> /*workspace*/) override {}
};

}  // namespace

int cudnn_version() { return 0; }

AttentionLibrary& cudnn() {
  static Absent library;
  return library;
}

FusedSupport cudnn_support(FusedShape const& shape, std::string const& /*device*/,
                           int /*architecture*/) {
  return cudnn().support(shape);
}

}  // namespace keel::cuda

#endif
