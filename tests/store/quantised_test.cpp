#include <doctest/doctest.h>
#include <fmt/core.h>

#include <cmath>
#include <keel/codes.hpp>

#include "../support/refusal.hpp"
#include "../support/temp_dir.hpp"
#include "spec/yaml.hpp"
#include "store/quantised_tensors.hpp"

namespace keel::test {
namespace {

struct RawTensor {
  std::string dtype;
  Shape shape;
  std::string bytes;
};

RawTensor floats(Shape shape, std::vector<float> const& values) {
  return {
      "F32", std::move(shape), {reinterpret_cast<char const*>(values.data()), 4 * values.size()}};
}

RawTensor text(std::string const& bytes) { return {"U8", {std::ssize(bytes)}, bytes}; }

/// One quantised tensor, "w", and the `quantization_config` beside it.
struct StoredFolder {
  std::string settings;
  std::map<std::string, RawTensor> tensors;

  StoredFolder with(std::string const& name, RawTensor tensor) const {
    auto changed = *this;
    changed.tensors[name] = std::move(tensor);
    return changed;
  }

  std::string file() const {
    std::string header;
    std::string data;
    for (auto const& [name, tensor] : tensors) {
      header += fmt::format(R"({}"{}": {{"dtype": "{}", "shape": {}, "data_offsets": [{}, {}]}})",
                            header.empty() ? "{" : ",", name, tensor.dtype, to_string(tensor.shape),
                            data.size(), data.size() + tensor.bytes.size());
      data += tensor.bytes;
    }
    header += "}";
    std::uint64_t const length = header.size();
    return std::string(reinterpret_cast<char const*>(&length), 8) + header + data;
  }

  /// It reads a few elements at a time, and so from inside bytes and blocks.
  std::vector<float> values() const {
    TempDir const dir;
    SafetensorsReader const reader(dir.write("model.safetensors", file()));
    TensorHomes homes;
    for (auto const& tensor : tensors) homes[tensor.first] = &reader;
    auto const config = parse_yaml("quantization_config: " + settings, "config.json");
    check_quantisation(config);
    auto const tensor = find_quantised(homes, config).at("w");
    std::vector<float> all(elements(tensor.shape));
    for (std::size_t first = 0; first < all.size(); first += 3) {
      tensor.read(static_cast<std::int64_t>(first),
                  std::span(all).subspan(first, std::min<std::size_t>(3, all.size() - first)));
    }
    return all;
  }
};

std::string const state = "w.quant_state.bitsandbytes__nf4";

StoredFolder four_bits() {
  std::vector<float> table(16);
  for (int code = 0; code < 16; ++code) table[code] = nf4_value(code);
  return {"{quant_method: bitsandbytes, load_in_4bit: true}",
          {{"w", {"U8", {5, 1}, "\x0f\x7f\xf0\x87\xf0"}},
           {"w.absmax", floats({3}, {1, 2, 4})},
           {"w.quant_map", floats({16}, table)},
           {state, text(R"({"shape": [3, 3], "blocksize": 4})")}}};
}

StoredFolder nested() {
  std::vector<float> table(256);
  table[1] = -0.5;
  table[2] = 0.5;
  return four_bits()
      .with("w.absmax", text("\x01\x03\x02"))
      .with("w.nested_absmax", floats({2}, {2, 4}))
      .with("w.nested_quant_map", floats({256}, table))
      .with(
          state,
          text(R"({"shape": [3, 3], "blocksize": 4, "nested_blocksize": 2, "nested_offset": 2})"));
}

StoredFolder fp8() {
  return {"{quant_method: fp8, weight_block_size: [2, 2]}",
          {{"w", {"F8_E4M3", {3, 3}, "\x38\xb8\x38\x7e\x01\x3c\x38\x38\x38"}},
           {"w_scale_inv", floats({2, 2}, {1, 2, 4, 8})}}};
}

StoredFolder mxfp4() {
  return {"{quant_method: mxfp4}",
          {{"w_blocks", {"U8", {1, 2, 16}, std::string(16, '\x71') + std::string(16, '\x0b')}},
           {"w_scales", {"U8", {1, 2}, "\x7f\x81"}}}};
}

}  // namespace

TEST_SUITE("store.quantised") {
  TEST_CASE("each stored form decodes to its values") {
    std::vector<float> const expected = {-1, 1, 0, 1, 2, -2, 2 * nf4_value(8), 0, 4};
    CHECK(four_bits().values() == expected);
    CHECK(nested().values() == expected);
    CHECK(fp8().values() == std::vector<float>{1, -1, 2, 448, 0x1p-9F, 3, 4, 4, 8});
    CHECK(fp8().with("w_scale_inv", {"U8", {2, 2}, "\x7f\x80\x81\x82"}).values() == fp8().values());
    auto const values = mxfp4().values();
    REQUIRE(values.size() == 64);
    CHECK(std::vector(&values[30], &values[34]) == std::vector<float>{0.5, 6, -6, 0});
  }

  TEST_CASE("a part that is missing, short or of another kind is named") {
    for (auto const& whole : {four_bits(), nested(), fp8(), mxfp4()}) {
      for (auto const& part : whole.tensors) {
        auto const& name = part.first;
        auto const& tensor = part.second;
        INFO(whole.settings, " ", name);
        auto folder = whole;
        folder.tensors.erase(name);
        // Without its codes, an FP8 tensor is simply missing.
        if (tensor.dtype != "F8_E4M3")
          check_refused([&] { folder.values(); }, "tensor w lacks its");
        auto const width = tensor.dtype == "F32" ? 4 : 1;
        auto const bytes = tensor.bytes.substr(width);
        folder = whole.with(name, {tensor.dtype, {std::ssize(bytes) / width}, bytes});
        check_refused([&] { folder.values(); }, "tensor w is damaged: " + name);
      }
    }
    check_refused([] { four_bits().with("w.absmax", text("abc")).values(); }, "w.absmax is U8");
    check_refused(
        [] {
          four_bits().with("w.absmax", floats({3}, {1, NAN, 1})).values();
        },
        "w.absmax holds a value that is not finite");
    check_refused(
        [] { four_bits().with(state, text(R"({"shape": [3, 3], "blocksize": 0})")).values(); },
        state);
    check_refused(
        [] {
          fp8().with("w", {"F8_E4M3", {3, 3}, std::string(9, '\x7f')}).values();
        },
        "w holds NaN");

    TempDir const dir;
    auto const file = fp8().file();
    check_refused([&] { SafetensorsReader(dir.write("cut", file.substr(0, file.size() - 1))); },
                  "It ends within w_scale_inv");
  }

  TEST_CASE("other methods are refused by name") {
    for (std::string const method : {"gptq", "awq", "compressed-tensors"})
      check_refused(
          [&] {
            StoredFolder{"{quant_method: " + method + "}", fp8().tensors}.values();
          },
          "stored by " + method);
    auto folder = four_bits();
    folder.settings = "{quant_method: bitsandbytes, load_in_8bit: true}";
    check_refused([&] { folder.values(); }, "stored by bitsandbytes' 8 bits");
    folder.settings = "{quant_method: fp8}";
    check_refused([&] { folder.values(); }, "reads FP8 only in blocks");
    folder.settings = "null";
    check_refused([&] { folder.values(); }, R"(w lacks its "quantization_config")");
  }
}

}  // namespace keel::test
