// The products that oneDNN computes.

#include <dnnl.hpp>
#include <map>
#include <optional>
#include <stdexcept>
#include <string>
#include <string_view>

#include "device/runtime.hpp"
#include "kernels/cpu/product_parts.hpp"
#include "kernels/vendor.hpp"

namespace keel::cpu {
namespace {

/// Each shape compiles a primitive, so token counts are cut down to multiples of this.
constexpr Index granule = 32;
/// Primitives take memory outside the plan.
constexpr std::size_t most_primitives = 256;

dnnl::engine const& engine() {
  static dnnl::engine const cpu(dnnl::engine::kind::cpu, 0);
  return cpu;
}

dnnl::memory::desc describe(Matrix const& matrix, Index rows, Index columns) {
  using Type = dnnl::memory::data_type;
  using Dims = dnnl::memory::dims;
  return {{rows, columns},
          matrix.dtype == DType::f32 ? Type::f32 : Type::bf16,
          matrix.transposed ? Dims{1, matrix.stride} : Dims{matrix.stride, 1}};
}

struct Matmul {
  dnnl::matmul::primitive_desc description;
  dnnl::matmul primitive;
};

std::optional<Matmul> prepare(Gemm const& product) {
  dnnl::primitive_attr attributes;
  attributes.set_scratchpad_mode(dnnl::scratchpad_mode::user);
  dnnl::post_ops after;
  if (product.accumulate) after.append_sum();
  attributes.set_post_ops(after);
  auto const a = describe(product.a, product.m, product.k);
  auto const b = describe(product.b, product.k, product.n);
  auto const c = describe(product.c, product.m, product.n);
#if DNNL_VERSION_MAJOR >= 3
  dnnl::matmul::primitive_desc const found(engine(), a, b, c, attributes, true);
#else
  dnnl::matmul::primitive_desc const found({a, b, c}, attributes, engine(), true);
#endif
  if (!found) return std::nullopt;
  // For bf16, its other kernels are no faster than Keel's tiles, and allocate as they run.
  bool const is_suitable = product.a.dtype == DType::f32 ||
                           std::string_view(found.impl_info_str()).find("amx") != std::string::npos;
  auto const planned = gemm_scratch_bytes(product.m, product.n, product.k, this_target());
  if (!is_suitable || static_cast<Index>(found.scratchpad_desc().get_size()) > planned)
    return std::nullopt;
  return Matmul{found, dnnl::matmul(found)};
}

/// Null if oneDNN has no suitable kernel. The result lasts until the next call.
Matmul const* matmul_for(Gemm const& product) {
  static auto known = [] {
    dnnl::set_primitive_cache_capacity(0);
    return std::map<std::vector<Index>, std::optional<Matmul>>();
  }();
  std::vector<Index> key{product.m, product.n, product.k, product.accumulate ? 1 : 0};
  for (auto const& matrix : {product.a, product.b, product.c})
    key.insert(key.end(), {matrix.stride, matrix.transposed, static_cast<Index>(matrix.dtype)});
  auto found = known.find(key);
  if (found == known.end()) {
    if (known.size() == most_primitives) known.clear();
    found = known.emplace(std::move(key), prepare(product)).first;
  }
  return found->second ? &*found->second : nullptr;
}

void execute(Matmul const& matmul, Gemm const& product, std::span<std::byte> scratch) {
  static dnnl::stream stream(engine());
  auto const& of = matmul.description;
  if (of.scratchpad_desc().get_size() > scratch.size())
    throw std::logic_error("a kernel was given too little scratch");
  for (Index item = 0; item < product.batch; ++item) {
    auto const memory = [&](dnnl::memory::desc const& description, Matrix const& matrix) {
      return dnnl::memory(description, engine(), element(matrix, item, 0, 0).data);
    };
    matmul.primitive.execute(
        stream, {{DNNL_ARG_SRC, memory(of.src_desc(), product.a)},
                 {DNNL_ARG_WEIGHTS, memory(of.weights_desc(), product.b)},
                 {DNNL_ARG_DST, memory(of.dst_desc(), product.c)},
                 {DNNL_ARG_SCRATCHPAD, {of.scratchpad_desc(), engine(), scratch.data()}}});
  }
  stream.wait();
}

}  // namespace

bool onednn_matmul(Launch const& launch, Gemm const& product, std::span<std::byte> scratch) {
  // oneDNN's fast kernels take only dense operands, so what is cut must be their stored rows. A
  // weight's gradient sums over the tokens; other products have a row for each.
  bool const cuts_depth =
      product.a.transposed && !product.b.transposed && product.c.dtype == DType::f32;
  auto const size = cuts_depth ? &Gemm::k : &Gemm::m;
  auto most = product;
  most.*size -= product.*size % granule;
  if (product.alpha != 1 || std::min({most.m, most.n, most.k}) < granule) return false;
  auto const* const matmul = matmul_for(most);
  if (matmul == nullptr) return false;
  execute(*matmul, most, scratch);
  auto const rest = cuts_depth ? from_depth(product, most.k) : from_row(product, most.m);
  if (rest.*size > 0) packed_gemm(launch, rest, nullptr, scratch);
  return true;
}

void onednn_gemm(Gemm const& product) {
  for (Index item = 0; item < product.batch; ++item) {
    auto const first = [&](Matrix const& matrix) {
      return static_cast<float*>(element(matrix, item, 0, 0).data);
    };
    auto const status = dnnl_sgemm(
        product.a.transposed ? 'T' : 'N', product.b.transposed ? 'T' : 'N', product.m, product.n,
        product.k, product.alpha, first(product.a), product.a.stride, first(product.b),
        product.b.stride, product.accumulate ? 1 : 0, first(product.c), product.c.stride);
    if (status != dnnl_success) {
      throw std::runtime_error("oneDNN's GEMM failed with status " + std::to_string(status));
    }
  }
}

}  // namespace keel::cpu
