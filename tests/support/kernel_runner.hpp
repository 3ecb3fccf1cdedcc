#pragma once

#include <cstring>
#include <keel/half.hpp>
#include <vector>

#include "device/device.hpp"

namespace keel::test {

/// Runs single kernels on this build's device, with no plan around them.
class KernelRunner {
 public:
  Value attrs;
  StepInfo step;

  KernelRunner() { set_state({}); }

  /// A whole tensor on the device. Missing values are zeros.
  TensorRef tensor(DType dtype, Shape const& shape, std::vector<double> const& values = {}) {
    TensorType const type{dtype, shape};
    ArenaRange const range{Space::device, used_, bytes(type)};
    used_ += (range.bytes + 255) / 256 * 256;
    std::vector<std::byte> raw(range.bytes);
    with_type(dtype, [&](auto element) {
      for (std::size_t i = 0; i < values.size(); ++i) {
        element = static_cast<decltype(element)>(values[i]);
        std::memcpy(&raw.at(i * sizeof element), &element, sizeof element);
      }
    });
    device_->write(range, raw.data());
    return {device_->address(range), type, Shape(shape.size()), shape};
  }

  std::vector<double> read(TensorRef const& tensor) const {
    auto const offset = static_cast<std::byte*>(tensor.data) - device_->address(state_);
    std::vector<std::byte> raw(bytes(tensor.type));
    device_->read({Space::device, offset, bytes(tensor.type)}, raw.data());
    std::vector<double> values;
    with_type(tensor.type.dtype, [&](auto element) {
      for (std::size_t at = 0; at < raw.size(); at += sizeof element) {
        std::memcpy(&element, &raw[at], sizeof element);
        values.push_back(element);
      }
    });
    return values;
  }

  void set_state(StepState const& state) { device_->write(state_, &state); }

  StepState state() const {
    StepState state;
    device_->read(state_, &state);
    return state;
  }

  void run(Kernel const& kernel, std::vector<TensorRef> const& inputs,
           std::vector<TensorRef> const& outputs, std::int64_t scratch_bytes = 0) {
    Launch launch{.inputs = inputs, .outputs = outputs, .attrs = attrs, .step = step};
    launch.scratch = {device_->address({Space::device, used_, scratch_bytes}),
                      static_cast<std::size_t>(scratch_bytes)};
    launch.state = reinterpret_cast<StepState*>(device_->address(state_));
    device_->launch(kernel, launch);
  }

 private:
  template <class Visit>
  static void with_type(DType dtype, Visit const& visit) {
    switch (dtype) {
      case DType::f32: return visit(float{});
      case DType::bf16: return visit(BFloat16{});
      case DType::f16: return visit(Float16{});
      case DType::i32: return visit(std::int32_t{});
      case DType::f64: return visit(double{});
    }
  }

  std::unique_ptr<Device> device_ = make_device({.device_bytes = 48 << 20});
  ArenaRange state_ = {Space::device, 0, sizeof(StepState)};
  std::int64_t used_ = 256;
};

}  // namespace keel::test
