#include "store/safetensors.hpp"

#include <doctest/doctest.h>

#include <numeric>

#include "../data/samples.hpp"
#include "../support/refusal.hpp"
#include "store/transposed_reader.hpp"

namespace keel::test {

TEST_SUITE("store.safetensors") {
  TEST_CASE("a file of the reference writer is read") {
    SafetensorsReader const reader(source_dir() / "tests/fuzz/seeds/tensors.safetensors");
    std::vector<float> values(2);
    reader.read("a", 3, values);
    CHECK(values == std::vector<float>{3, 4});
    reader.read("half", 0, values);
    CHECK(values == std::vector<float>{1.5, -2});
    CHECK(reader.shape("ids") == Shape{});
    CHECK(!reader.shape("absent"));
    check_refused([&] { reader.read("ids", 0, {}); }, "ids is I64");
    check_refused([&] { reader.read("a", 5, values); }, "too few");
  }

  TEST_CASE("what is written is read back, rounded to nearest") {
    TempDir const dir;
    std::vector<float> values = {1 + 0x1p-8F, 1 + 0x3p-8F, -0.5};
    SafetensorsWriter writer(dir / "f", {{"b\"é", DType::bf16, {3}}, {"a", DType::f32, {1, 3}}},
                             {{"k", "v"}});
    writer.append(values, DType::bf16);
    CHECK_THROWS(writer.finish());
    writer.append(values, DType::f32);
    writer.finish();
    CHECK(safetensors_header({{"abc", DType::f32, {3}}}).size() % 8 == 0);
    SafetensorsReader const reader(dir / "f");
    CHECK(reader.metadata() == Metadata{{"format", "pt"}, {"k", "v"}});
    reader.read("b\"é", 0, values);
    CHECK(values == std::vector<float>{1, 1 + 0x1p-6F, -0.5});
  }

  TEST_CASE("a header has to account for the data exactly") {
    TempDir const dir;
    auto const refused = [&](std::string const& entries, std::size_t data,
                             std::string const& message) {
      auto const header = "{" + entries + "}";
      auto const file =
          dir.write("f", bytes_of(std::vector{header.size()}) + header + std::string(data, 0));
      check_refused([&] { SafetensorsReader const reader(file); }, message);
    };
    auto const entry = [](std::string const& name, std::string const& shape,
                          std::string const& range) {
      return '"' + name + R"(": {"dtype": "F32", "shape": [)" + shape + R"(], "data_offsets": [)" +
             range + "]}";
    };
    auto const first = entry("a", "1", "0, 4");
    refused(first, 3, "cut short");
    refused(first, 5, "too long");
    refused(first + "," + first, 4, "twice");
    refused(first + "," + entry("b", "1", "2, 6"), 8, "overlap");
    refused(first + "," + entry("b", "1", "8, 12"), 12, "gap");
    refused(entry("a", "2", "0, 4"), 4, "has 4 bytes, but F32 of shape [2] takes 8");
    refused(entry("a", "4294967296, 4294967296", "0, 0"), 0, "impossibly large");
    refused(entry("a", "-1", "0, 4"), 4, "malformed shape");
    refused(replaced(first, "F32", "F33"), 4, "unknown dtype");
    check_refused(
        [&] {
          SafetensorsReader const reader(dir.write("f", bytes_of(std::vector{1L << 40}) + "{}"));
        },
        "the limit");
  }

  TEST_CASE("a transpose is read across its bands") {
    TempDir const dir;
    constexpr std::int64_t rows = 1000;
    constexpr std::int64_t columns = 1100;
    std::vector<float> stored(rows * columns);
    std::iota(stored.begin(), stored.end(), 0.0F);
    SafetensorsWriter(dir / "f", {{"m", DType::f32, {rows, columns}}}).append(stored, DType::f32);
    SafetensorsReader const reader(dir / "f");
    TransposedReader transposer;
    std::vector<float> values(3);
    for (std::int64_t const first : {0L, 1048 * rows - 1, 999L, rows * columns - 3}) {
      transposer.read(reader, "m", rows, columns, first, values);
      for (int i = 0; i < 3; ++i)
        CHECK(values[i] == stored[(first + i) % rows * columns + (first + i) / rows]);
    }
  }
}

}  // namespace keel::test
