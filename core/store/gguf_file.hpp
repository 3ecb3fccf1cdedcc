#pragma once

#include <filesystem>
#include <functional>
#include <keel/tensor.hpp>
#include <keel/value.hpp>
#include <span>
#include <string>
#include <vector>

// Version 3 of llama.cpp's container.
namespace keel {

class GgufKeys {
 public:
  /// An integer is stored as a u32, and any other number as an f32. Null adds nothing.
  void add(std::string const& name, Value const& value);
  void add(std::string const& name, std::vector<std::string> const& texts);
  void add(std::string const& name, std::vector<std::int32_t> const& integers);
  void add(std::string const& name, std::vector<float> const& numbers);

  std::uint64_t count() const { return count_; }
  std::string const& bytes() const { return bytes_; }

 private:
  void begin(std::string const& name, std::uint32_t type);
  template <class T>
  void add_array(std::string const& name, std::uint32_t type, std::vector<T> const& items);

  std::uint64_t count_ = 0;
  std::string bytes_;
};

/// The format's own numbers.
enum class GgufType : std::uint32_t { f32 = 0, f16 = 1, q8_0 = 8, bf16 = 30 };

GgufType gguf_type(DType dtype);

/// The length of a row of Q8_0 is a multiple of this.
constexpr std::int64_t q8_0_block = 32;

/// Takes whole rows.
using RowSink = std::function<void(std::span<float const>)>;

struct GgufTensor {
  std::string name;
  Shape shape;  // outermost first, as everywhere in Keel
  GgufType type = GgufType::f32;
  std::function<void(RowSink const&)> produce;  // all its rows, in order
};

/// `out` must be new, and appears only when all of it is written.
void write_gguf(std::filesystem::path const& out, GgufKeys const& keys,
                std::vector<GgufTensor> const& tensors);

}  // namespace keel
