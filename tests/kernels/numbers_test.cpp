#include <doctest/doctest.h>

#include <cmath>
#include <keel/half.hpp>
#include <keel/random.hpp>

using namespace keel;

namespace {

template <class T>
float value_of(unsigned bits) {
  T stored;
  stored.bits = bits;
  return stored;
}

/// Each finite value comes back as itself, and a tie with the next goes to the even one.
template <class T>
void check_rounding(unsigned infinity) {
  int wrong = 0;
  for (unsigned bits = 0; bits < infinity; ++bits) {
    float const value = value_of<T>(bits);
    float const gap =
        bits + 1 < infinity ? value_of<T>(bits + 1) - value : value - value_of<T>(bits - 1);
    float const tie = value + gap / 2;
    wrong += T(value).bits != bits || T(-value).bits != (bits | 0x8000U) ||
             T(tie).bits != bits + bits % 2 || T(std::nextafter(tie, 0.0F)).bits != bits ||
             T(std::nextafter(tie, INFINITY)).bits != bits + 1;
  }
  CHECK(wrong == 0);
  CHECK(float{T(-INFINITY)} == -INFINITY);
  CHECK(std::isnan(float{T(NAN)}));
  CHECK(std::isnan(float{T(float_from_bits(0x7f800001U))}));
  CHECK(std::isnan(float{T(float_from_bits(0xffffffffU))}));
}

}  // namespace

TEST_SUITE("kernels.numbers") {
  TEST_CASE("bf16 rounds to nearest even") {
    check_rounding<BFloat16>(0x7f80);
    CHECK(value_of<BFloat16>(0xbfc0) == -1.5F);
  }

  TEST_CASE("fp16 rounds to nearest even") {
    check_rounding<Float16>(0x7c00);
    CHECK(value_of<Float16>(0x0001) == 0x1p-24F);
    CHECK(value_of<Float16>(0xbe00) == -1.5F);
    CHECK(value_of<Float16>(0x7bff) == 65504);
  }

  TEST_CASE("Philox gives Random123's known answer") {
    auto const words = philox({0x243f6a88, 0x85a308d3, 0x13198a2e, 0x03707344}, 0x299f31d0a4093822);
    CHECK(words.a == 0xd16cfe09);
    CHECK(words.b == 0x94fdcceb);
    CHECK(words.c == 0x5001e420);
    CHECK(words.d == 0x24126ea1);
  }

  TEST_CASE("normal numbers have the right moments") {
    RandomStream const stream(1, 2, name_key("weight"));
    constexpr int draws = 40000;
    double moments[5] = {};
    for (int i = 0; i < draws; ++i) {
      for (int const power : {1, 2, 4}) moments[power] += std::pow(stream.normal(i), power) / draws;
    }
    CHECK(std::abs(moments[1]) < 0.02);
    CHECK(std::abs(moments[2] - 1) < 0.03);
    CHECK(std::abs(moments[4] - 3) < 0.2);
  }

  TEST_CASE("seed, step, name, index and lane each change the bits") {
    auto const plain = RandomStream(1, 2, 3).bits(4, 5);
    CHECK(RandomStream(9, 2, 3).bits(4, 5) != plain);
    CHECK(RandomStream(1, 9, 3).bits(4, 5) != plain);
    CHECK(RandomStream(1, 2, 9).bits(4, 5) != plain);
    CHECK(RandomStream(1, 2, 3).bits(4 + (std::uint64_t{1} << 32), 5) != plain);
    CHECK(RandomStream(1, 2, 3).bits(4, 9) != plain);
  }
}
