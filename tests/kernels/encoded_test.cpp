#include <doctest/doctest.h>

#include <algorithm>
#include <array>
#include <cmath>
#include <keel/codes.hpp>
#include <keel/random.hpp>

#include "../support/kernel_runner.hpp"
#include "device/runtime.hpp"
#include "kernels/gemm.hpp"
#include "ops/scratch.hpp"
#include "store/elements.hpp"

namespace keel::test {
namespace {

std::vector<float> normal_values(std::int64_t count, std::uint64_t seed) {
  RandomStream const stream(seed, 0, 0);
  std::vector<float> values(count);
  for (std::int64_t i = 0; i < count; ++i) values[i] = stream.normal(i);
  return values;
}

/// bitsandbytes' table, from its definition.
std::vector<double> byte_table(bool is_signed) {
  std::vector<double> table = {0, 1};
  for (int decade = 0; decade < 7; ++decade) {
    int const parts = (is_signed ? 1 : 2) << decade;
    for (int part = 0; part < parts; ++part) {
      table.push_back(std::pow(10.0, decade - 6) * (0.1 + 0.9 * (part + 0.5) / parts));
      if (is_signed) table.push_back(-table.back());
    }
  }
  return table;
}

template <Encoding Kind>
void check_byte_codes() {
  using Block = ByteBlock<Kind>;
  auto const table = byte_table(Block::is_signed);
  REQUIRE(table.size() == 256);
  int wrong = 0;
  for (int code = 0; code < 256; ++code) wrong += Block::code_for(Block::value_of(code)) != code;
  for (int step = -1; step < 8000; ++step) {
    auto const size = static_cast<float>(step < 0 ? 0 : std::pow(10.0, -step / 1000.0));
    for (float const share : {size, Block::is_signed ? -size : size}) {
      double nearest =
          std::ranges::min(table, {}, [&](double value) { return std::abs(value - share); });
      if (!Block::is_signed && share > 0 && nearest == 0) nearest = table[2];
      wrong +=
          std::abs(Block::value_of(Block::code_for(share)) - nearest) > 1e-6 * std::abs(nearest);
    }
  }
  CHECK(wrong == 0);
}

/// The product with `b` encoded, and with its values. The matrix begins inside a block.
std::array<std::vector<double>, 2> both_products(Gemm product, Encoding encoding, bool in_panels) {
  constexpr std::int64_t skipped = 37;
  auto const dtype = product.a.dtype;
  Format const format(dtype, encoding);
  auto values = normal_values(skipped + product.n * product.k, 1);
  std::vector<std::int32_t> words(format.words(std::ssize(values)));
  from_floats(format, values, words.data());
  to_floats(format, words.data(), values);

  KernelRunner runner;
  auto const tensor = [&](DType type, auto const& numbers) {
    return runner.tensor(type, {std::ssize(numbers)}, {numbers.begin(), numbers.end()});
  };
  std::array const weights = {tensor(DType::i32, words), tensor(dtype, values)};
  product.a.data = tensor(dtype, normal_values(product.m * product.k, 2)).data;
  auto const bias = tensor(dtype, normal_values(product.n, 3));
  std::array<std::vector<double>, 2> results;
  for (int i = 0; i < 2; ++i) {
    auto const out = runner.tensor(dtype, {product.m, product.n});
    product.c = {out.data, dtype, product.n};
    product.b = from_element({weights[i].data, dtype, product.b.transposed ? product.k : product.n,
                              product.b.transposed, 0, i == 0 ? encoding : Encoding::plain},
                             skipped);
    auto const multiply = [&](Launch const& launch) {
      if (i == 0 && in_panels) return gemm_in_panels(launch, product, bias.data, launch.scratch);
      gemm_with_bias(launch, product, bias.data, launch.scratch);
    };
    runner.run(multiply, {}, {},
               gemm_scratch_bytes(product.m, product.n, product.k, this_target()) +
                   scratch::panel_bytes(dtype, product.n, product.k));
    results[i] = runner.read(out);
  }
  return results;
}

double relative_gap(std::vector<double> const& actual, std::vector<double> const& reference) {
  double gap = 0;
  double norm = 0;
  for (std::size_t i = 0; i < actual.size(); ++i) {
    gap = std::hypot(gap, actual[i] - reference[i]);
    norm = std::hypot(norm, reference[i]);
  }
  return gap / norm;
}

}  // namespace

TEST_SUITE("kernels.encoded") {
  TEST_CASE("a byte's code is the nearest of bitsandbytes' values, but keeps a square from 0") {
    check_byte_codes<Encoding::int8>();
    check_byte_codes<Encoding::uint8>();
  }

  TEST_CASE("nf4 takes the nearest code, the lower on a tie, and keeps each block's largest") {
    Format const nf4(DType::f32, Encoding::nf4);
    std::vector<float> values(130, 0);
    values[0] = -2;
    values[1] = nf4_value(8);  // over the scale, halfway between 0 and the next code
    values[2] = std::nextafter(values[1], 1.0F);
    values[3] = 1.9F;
    values[129] = 0.3F;
    auto expected = values;
    expected[1] = 0;
    expected[2] = 2 * nf4_value(8);
    expected[3] = 2;
    round_to(nf4, values);
    CHECK(values == expected);

    auto once = normal_values(1000, 5);
    round_to(nf4, once);
    auto twice = once;
    round_to(nf4, twice);
    CHECK(twice == once);
    once[70] = NAN;
    round_to(nf4, once);
    CHECK(std::isnan(once[70]));
  }

  TEST_CASE("a product with an encoded matrix is that with its values") {
    for (auto const dtype : {DType::f32, DType::bf16, DType::f16}) {
      for (Gemm product : {Gemm{1, 75, 33}, {7, 131, 70}, {13, 40, 2101}, {3, 700, 128}}) {
        for (int form = 0; form < 4; ++form) {
          INFO(to_string(dtype), " ", product.n, " x ", product.k, ", form ", form);
          product.a = {.dtype = dtype, .stride = product.k};
          product.b.transposed = form % 2 == 1;
          auto const encoding = product.m == 7 && form == 0 ? Encoding::int8 : Encoding::nf4;
          auto const [encoded, plain] = both_products(product, encoding, form >= 2);
          // A single row is summed in another order, as a GPU's operands may be at other addresses.
          if (product.m > 1 && this_target().kind == Target::Kind::cpu) CHECK(encoded == plain);
          CHECK(relative_gap(encoded, plain) < (dtype == DType::f32 ? 1e-6 : 1e-2));
        }
      }
    }
  }
}

}  // namespace keel::test
