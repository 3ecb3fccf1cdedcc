#pragma once

#include <cstdint>
#include <stdexcept>
#include <string>
#include <vector>

namespace keel {

enum class DType { f32, bf16, f16, i32, f64 };

constexpr std::int64_t size_of(DType dtype) {
  switch (dtype) {
    case DType::bf16:
    case DType::f16: return 2;
    case DType::f32:
    case DType::i32: return 4;
    case DType::f64: return 8;
  }
  throw std::invalid_argument("no such dtype");
}

/// "fp32", "bf16", "fp16", "int32" or "fp64".
std::string to_string(DType dtype);

/// Tensors are dense and row-major.
using Shape = std::vector<std::int64_t>;

/// Throws an InputError if the product overflows.
std::int64_t elements(Shape const& shape);

/// "[2, 64, 128]".
std::string to_string(Shape const& shape);

/// What dimension 1 of a tensor counts, where that is known only at run time. Its size in the shape
/// is then the most.
enum class Extent {
  fixed,
  tokens,    // those of a micro-batch's examples, laid end to end
  distinct,  // the same, but a start that several documents share is there once
  counted,   // those whose labels count
};

/// How a weight or an optimizer's slot is stored: as its dtype, or as <keel/format.hpp> says.
enum class Encoding { plain, nf4, int8, uint8 };

struct TensorType {
  DType dtype = DType::f32;
  Shape shape;
  /// How many first dimensions index examples and positions: 2 for [batch, seq, heads, head_dim],
  /// 1 for [batch, width], 0 for a weight. The others are features. If positive, dimension 0 is
  /// the batch.
  int leading = 0;
  Extent extent = Extent::fixed;  // set by the compiler, never by an op
  /// Of a frozen parameter or a slot. Its values are what its codes stand for, rounded to `dtype`.
  Encoding encoding = Encoding::plain;

  bool operator==(TensorType const&) const = default;
};

/// Whether dimension 0 indexes examples or packed rows, and dimension 1 their tokens.
inline bool has_tokens(TensorType const& type) { return type.leading >= 2; }

inline std::int64_t bytes(TensorType const& type) {
  return elements(type.shape) * size_of(type.dtype);
}

/// The label of an item that does not count, as in Hugging Face.
constexpr std::int32_t ignored_label = -100;

/// What a parameter is for. Weight decay and optimizers follow roles, never names.
enum class Role { matrix, embedding, bias, norm };

/// How a tensor lies over one mesh axis.
struct Placement {
  enum class Kind {
    replicated,
    split,        // each rank has a range of `dim`; ranges differ in length by at most one
    partial,      // the tensor is the sum of what the ranks have
    log_partial,  // the tensor is the log of the summed exponentials of what the ranks have
  };
  Kind kind = Kind::replicated;
  int dim = 0;

  static constexpr Placement replicated() { return {}; }
  static constexpr Placement split(int dim) { return {Kind::split, dim}; }
  static constexpr Placement partial() { return {Kind::partial, 0}; }
  static constexpr Placement log_partial() { return {Kind::log_partial, 0}; }

  constexpr bool is_split() const { return kind == Kind::split; }
  constexpr bool is_partial() const { return kind == Kind::partial || kind == Kind::log_partial; }
  bool operator==(Placement const&) const = default;
};

/// "replicated", "split(1)", "partial" or "log_partial".
std::string to_string(Placement placement);

enum class Space { device, host, disk };

/// The hardware that a plan is made for.
struct Target {
  enum class Kind { cpu, cuda };
  Kind kind = Kind::cpu;
  int threads = 1;  // host threads of one rank
  /// Whether a kernel may be chosen that draws its own dropout masks, or whose bits do not repeat.
  bool fast_attention = false;
  int architecture = 90;  // of the GPU, as in sm_90
  int cudnn = 91900;      // its version, as in 9.19.0; 0 for a build without it
};

}  // namespace keel
