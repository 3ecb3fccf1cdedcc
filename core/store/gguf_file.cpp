#include "store/gguf_file.hpp"

#include <fmt/core.h>

#include <algorithm>
#include <bit>
#include <cmath>
#include <limits>

#include "base/file.hpp"
#include "store/elements.hpp"
#include "store/export_folder.hpp"

namespace keel {
namespace {

static_assert(std::endian::native == std::endian::little);

constexpr std::int64_t gguf_alignment = 32;

enum KeyType : std::uint32_t {
  u32_key = 4,
  i32_key = 5,
  f32_key = 6,
  bool_key = 7,
  text_key = 8,
  array_key = 9
};

template <class T>
void pack(std::string& bytes, T const& value) {
  bytes.append(reinterpret_cast<char const*>(&value), sizeof value);
}

void pack(std::string& bytes, std::string const& text) {
  pack(bytes, std::uint64_t{text.size()});
  bytes += text;
}

std::int64_t gguf_aligned(std::int64_t bytes) {
  return (bytes + gguf_alignment - 1) / gguf_alignment * gguf_alignment;
}

/// That of its elements, or of its blocks' scales.
DType float_type_of(GgufType type) {
  return type == GgufType::f32 ? DType::f32 : type == GgufType::bf16 ? DType::bf16 : DType::f16;
}

std::int64_t gguf_bytes(GgufTensor const& tensor) {
  auto const count = elements(tensor.shape);
  auto const width = size_of(float_type_of(tensor.type));
  return tensor.type == GgufType::q8_0 ? count + count / q8_0_block * width : count * width;
}

/// Each block is an fp16 scale, and then a byte for each value.
std::string as_q8_0(std::string const& tensor, std::span<float const> values) {
  std::string bytes;
  std::vector<float> scales;
  for (; !values.empty(); values = values.subspan(q8_0_block)) {
    auto const block = values.first(q8_0_block);
    float largest = 0;
    for (float const value : block) largest = std::max(largest, std::abs(value));
    float const scale = scales.emplace_back(largest / 127);
    float const inverse = std::isnormal(scale) ? 1 / scale : 0;
    std::uint16_t half = 0;
    from_floats(DType::f16, std::span(&scale, 1), &half);
    pack(bytes, half);
    for (float const value : block)
      pack(bytes, static_cast<std::int8_t>(std::lround(value * inverse)));
  }
  require_finite(tensor, scales, DType::f16);
  return bytes;
}

std::string encoded_rows(GgufTensor const& tensor, std::span<float const> values) {
  bool const is_in_blocks = tensor.type == GgufType::q8_0;
  auto const dtype = is_in_blocks ? DType::f32 : float_type_of(tensor.type);
  require_finite(tensor.name, values, dtype);
  if (is_in_blocks) return as_q8_0(tensor.name, values);
  std::string bytes(values.size() * size_of(dtype), 0);
  from_floats(dtype, values, bytes.data());
  return bytes;
}

std::string gguf_header(GgufKeys const& keys, std::vector<GgufTensor> const& tensors) {
  std::string bytes = "GGUF";
  pack(bytes, std::uint32_t{3});
  pack(bytes, std::uint64_t{tensors.size()});
  pack(bytes, keys.count());
  bytes += keys.bytes();
  std::int64_t offset = 0;
  for (auto const& tensor : tensors) {
    pack(bytes, tensor.name);
    pack(bytes, static_cast<std::uint32_t>(tensor.shape.size()));
    for (auto size = tensor.shape.rbegin(); size != tensor.shape.rend(); ++size) pack(bytes, *size);
    pack(bytes, tensor.type);
    pack(bytes, offset);
    offset += gguf_aligned(gguf_bytes(tensor));
  }
  return bytes;
}

File create_beside(Staged const& staged, std::filesystem::path const& out) {
  try {
    std::filesystem::create_directories(std::filesystem::absolute(out).parent_path());
    return File::create(staged.path());
  } catch (std::system_error const& error) {
    throw InputError({out}, fmt::format("cannot be written ({}).", error.code().message()));
  }
}

}  // namespace

void GgufKeys::begin(std::string const& name, std::uint32_t type) {
  ++count_;
  pack(bytes_, name);
  pack(bytes_, type);
}

void GgufKeys::add(std::string const& name, Value const& value) {
  using Kind = Value::Kind;
  if (value.kind() == Kind::boolean) {
    begin(name, bool_key);
    pack(bytes_, value.boolean());
  } else if (value.kind() == Kind::integer) {
    if (value.integer() < 0 || value.integer() > std::numeric_limits<std::uint32_t>::max())
      throw InputError(fmt::format("GGUF has no room for {} in {}.", value.integer(), name));
    begin(name, u32_key);
    pack(bytes_, static_cast<std::uint32_t>(value.integer()));
  } else if (value.kind() == Kind::number) {
    begin(name, f32_key);
    pack(bytes_, static_cast<float>(value.number()));
  } else if (!value.is_null()) {
    begin(name, text_key);
    pack(bytes_, value.text());
  }
}

template <class T>
void GgufKeys::add_array(std::string const& name, std::uint32_t type, std::vector<T> const& items) {
  begin(name, array_key);
  pack(bytes_, type);
  pack(bytes_, std::uint64_t{items.size()});
  for (auto const& item : items) pack(bytes_, item);
}

void GgufKeys::add(std::string const& name, std::vector<std::string> const& texts) {
  add_array(name, text_key, texts);
}

void GgufKeys::add(std::string const& name, std::vector<std::int32_t> const& integers) {
  add_array(name, i32_key, integers);
}

void GgufKeys::add(std::string const& name, std::vector<float> const& numbers) {
  add_array(name, f32_key, numbers);
}

GgufType gguf_type(DType dtype) {
  return dtype == DType::bf16  ? GgufType::bf16
         : dtype == DType::f16 ? GgufType::f16
                               : GgufType::f32;
}

void write_gguf(std::filesystem::path const& out, GgufKeys const& keys,
                std::vector<GgufTensor> const& tensors) {
  if (std::error_code ignored; std::filesystem::exists(out, ignored))
    throw InputError({out}, "is there already. Remove it, or name another file.");
  Staged staged(out);
  auto file = create_beside(staged, out);
  auto const pad = [&] { file.append(std::string(gguf_aligned(file.size()) - file.size(), 0)); };
  file.append(gguf_header(keys, tensors));
  pad();
  for (auto const& tensor : tensors) {
    auto const end = file.size() + gguf_bytes(tensor);
    tensor.produce([&](std::span<float const> rows) { file.append(encoded_rows(tensor, rows)); });
    if (file.size() != end) throw std::logic_error(tensor.name + " does not fill its shape");
    pad();
  }
  file.sync();
  staged.commit();
}

}  // namespace keel
