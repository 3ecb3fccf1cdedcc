#include "store/elements.hpp"

#include <algorithm>
#include <keel/codes.hpp>

#include "store/encode.hpp"

namespace keel {
namespace {

template <class Visit>
void with_element_type(DType dtype, Visit const& visit) {
  switch (dtype) {
    case DType::f32: return visit(float{});
    case DType::bf16: return visit(BFloat16{});
    case DType::f16: return visit(Float16{});
    case DType::i32: return visit(std::int32_t{});
    case DType::f64: return visit(double{});
  }
}

}  // namespace

void to_floats(Format format, void const* from, std::span<float> to, std::int64_t first) {
  if (format.is_encoded()) {
    for (float& value : to) value = decoded(format.encoding, from, first++);
    return;
  }
  with_element_type(format.word, [&](auto element) {
    std::copy_n(static_cast<decltype(element) const*>(from) + first, to.size(), to.data());
  });
}

void from_floats(Format format, std::span<float const> from, void* to) {
  if (format.is_encoded()) return encode(format.encoding, from, to);
  with_element_type(format.word, [&](auto element) {
    std::copy_n(from.data(), from.size(), static_cast<decltype(element)*>(to));
  });
}

void round_to(Format format, std::span<float> values) {
  std::vector<std::byte> stored(format.bytes(std::ssize(values)));
  from_floats(format, values, stored.data());
  to_floats(format, stored.data(), values);
}

}  // namespace keel
