#include <keel/error.hpp>
#include <keel/format.hpp>

#include "base/dtype_named.hpp"

namespace keel {

std::string to_string(DType dtype) {
  switch (dtype) {
    case DType::f32: return "fp32";
    case DType::bf16: return "bf16";
    case DType::f16: return "fp16";
    case DType::i32: return "int32";
    case DType::f64: return "fp64";
  }
  return "unknown";
}

std::string to_string(Format format) {
  constexpr char const* codes[] = {"", "nf4", "int8", "uint8"};
  return format.is_encoded() ? codes[static_cast<int>(format.encoding)] : to_string(format.word);
}

DType dtype_named(std::string const& name) {
  for (auto const dtype : {DType::f32, DType::bf16, DType::f16, DType::i32, DType::f64}) {
    if (to_string(dtype) == name) return dtype;
  }
  throw InputError("the dtype '" + name + "' is unknown");
}

std::int64_t elements(Shape const& shape) {
  // Leaves room to multiply by an element's size and to add many tensors up.
  constexpr std::int64_t most = std::int64_t{1} << 48;
  std::int64_t product = 1;
  for (auto const size : shape) {
    if (__builtin_mul_overflow(product, size, &product) || product > most) {
      throw InputError("a tensor of shape " + to_string(shape) + " has more than 2^48 elements");
    }
  }
  return product;
}

std::string to_string(Shape const& shape) {
  std::string text = "[";
  for (auto const size : shape) text += (text.size() > 1 ? ", " : "") + std::to_string(size);
  return text + "]";
}

std::string to_string(Placement placement) {
  switch (placement.kind) {
    case Placement::Kind::replicated: return "replicated";
    case Placement::Kind::split: return "split(" + std::to_string(placement.dim) + ")";
    case Placement::Kind::partial: return "partial";
    case Placement::Kind::log_partial: return "log_partial";
  }
  return "unknown";
}

}  // namespace keel
