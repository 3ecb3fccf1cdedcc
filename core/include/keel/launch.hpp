#pragma once

#include <cstddef>
#include <cstdint>
#include <functional>
#include <keel/tensor.hpp>
#include <keel/value.hpp>
#include <span>
#include <string>
#include <string_view>

namespace keel {

/// This rank's part of a tensor.
struct TensorRef {
  void* data = nullptr;
  TensorType type;  // with the local shape
  Shape offset;     // where the local part begins in the whole tensor
  Shape whole;      // the whole tensor's shape, for one micro-batch over all ranks
  /// Outputs only: add to what is there, instead of overwriting it.
  bool accumulate = false;
  /// Elements from one token's features to the next one's, or 0 if dense. See KernelTraits.
  std::int64_t row_stride = 0;
};

/// The scalars that one step hands to the next. They live on the device, so that the host never
/// has to wait in order to decide something.
struct StepState {
  double loss = 0;
  double counted = 0;        // items that the loss was averaged over
  double gradient_norm = 0;  // before clipping
  std::int64_t updates = 0;  // steps not skipped, the current one included
  std::int64_t steps_since_rescale = 0;
  float loss_scale = 1;
  float unscale = 1;  // stored gradient × unscale = true gradient
  float clip = 1;
  std::int32_t skip = 0;  // if set, no weight or optimizer state may change
};

struct StepInfo {
  std::uint64_t seed = 0;
  std::int64_t step = 0;  // from 1
  double learning_rate = 0;
  bool training = true;
  bool tf32 = false;  // whether fp32 products on a GPU may round their operands to TF32
  /// Row `r` of a TensorRef with leading dimensions is example `first_example + offset[0] + r` of
  /// the step. Examples from `examples` on are padding, and must count for nothing.
  std::int64_t first_example = 0;
  std::int64_t examples = 0;
  /// Under packing, no fewer than the documents of this rank's micro-batch; see <keel/places.hpp>.
  std::int64_t documents = 0;
  /// Entry i is no fewer than those of them that are longer than document_class(i). Empty if
  /// unknown.
  std::span<std::int64_t const> longer_documents = {};
  DType precision = DType::f32;  // of the run's weights and activations
};

constexpr int document_classes = 12;
constexpr std::int64_t document_class(int index) { return std::int64_t{128} << index; }

/// Which of several ways to compute a node the plan has settled on.
struct KernelChoice {
  std::string variant;            // empty if there is only one
  std::string slow_because = {};  // set if it is far slower than the hardware allows
  std::string remedy = {};        // a sentence
  std::int64_t launches = 1;      // on a GPU, counting a library's call as one; for forecasts
  std::int64_t host_waits = 0;    // how often the host then waits for all work so far
};

/// Everything that a kernel gets. Kernels neither allocate nor communicate.
struct Launch {
  std::span<TensorRef const> inputs;
  std::span<TensorRef const> outputs;
  Value attrs;
  std::span<std::byte> scratch;  // aligned to 256 bytes
  StepInfo step;
  /// Stands for the node's name in random streams. A node's replays and gradients share it.
  std::uint64_t node_key = 0;
  StepState* state = nullptr;   // in the same memory as the operands
  bool on_host = false;         // the operands are in host memory; only optimizers' rules see this
  void const* space = nullptr;  // the Kokkos execution space; see <keel/kernel.hpp>
  std::string_view variant = {};  // see KernelTraits::choose
};

using Kernel = std::function<void(Launch const&)>;

}  // namespace keel
