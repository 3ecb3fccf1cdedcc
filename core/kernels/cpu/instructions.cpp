#include "kernels/cpu/instructions.hpp"

#include <dnnl.h>

#include <cstdlib>
#include <keel/error.hpp>
#include <string>

#include "kernels/vendor.hpp"

namespace keel::cpu {
namespace {

#if defined(__AVX512F__)
constexpr char const* vectors = "AVX-512";
#elif defined(__AVX2__)
constexpr char const* vectors = "AVX2";
#elif defined(__AVX__)
constexpr char const* vectors = "AVX";
#elif defined(__ARM_NEON)
constexpr char const* vectors = "Neon";
#else
constexpr char const* vectors = "baseline instructions";
#endif

#if defined(__AVX512BF16__)
constexpr char const* dot_instruction = "AVX512-BF16";
#elif defined(__ARM_FEATURE_BF16_VECTOR_ARITHMETIC)
constexpr char const* dot_instruction = "Arm's BF16";
#else
constexpr char const* dot_instruction = nullptr;
#endif

struct Choice {
  bool pairs = false;
  bool amx = false;
};

bool has_amx() {
#ifdef __x86_64__
  // Each of oneDNN's levels has the bits of those below it.
  constexpr unsigned amx = dnnl_cpu_isa_avx512_core_amx;
  return (dnnl_get_effective_cpu_isa() & amx) == amx;
#else
  return false;
#endif
}

Choice choose() {
  char const* const set = std::getenv("KEEL_BF16");
  std::string const named = set == nullptr ? "" : set;
  if (named.empty()) return {dot_instruction != nullptr, has_amx()};
  if (named == "pairs") return {.pairs = true};
  if (named == "fp32") return {};
  throw InputError("KEEL_BF16 is '" + named + "'. Use pairs or fp32, or unset it.");
}

Choice const& chosen() {
  static Choice const choice = choose();
  return choice;
}

}  // namespace

bool multiplies_pairs(DType dtype) { return dtype == DType::bf16 && chosen().pairs; }

bool multiplies_on_amx(DType dtype) { return dtype == DType::bf16 && chosen().amx; }

std::string describe_products(DType dtype) {
  std::string own = vectors;
  if (multiplies_pairs(dtype)) {
    own = dot_instruction != nullptr ? dot_instruction : own + ", imitating bf16 instructions";
  } else if (dtype != DType::f32) {
    own += " in fp32";
  }
  return multiplies_on_amx(dtype) ? "AMX, and " + own : own;
}

}  // namespace keel::cpu
