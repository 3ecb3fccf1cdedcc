#include "store/quantised_tensors.hpp"

#include <fmt/core.h>

#include <algorithm>
#include <cmath>
#include <keel/codes.hpp>

#include "base/arithmetic.hpp"
#include "base/values.hpp"
#include "spec/json.hpp"

namespace keel {
namespace {

using Codes = std::vector<std::uint8_t>;

/// One stored tensor of a quantised one.
class StoredPart {
 public:
  StoredPart(TensorHomes const& homes, std::string whole, std::string name, Position const& beside)
      : whole_(std::move(whole)), name_(std::move(name)) {
    if (!homes.contains(name_)) {
      throw InputError(
          beside, fmt::format("the quantised tensor {} lacks its {}. {}", whole_, name_, advice));
    }
    file_ = homes.at(name_);
  }

  std::string const& name() const { return name_; }
  Position where() const { return {file_->file().path()}; }
  StoredTensor const& stored() const { return file_->tensors().at(name_); }
  bool has_bytes() const { return stored().dtype == "U8" || stored().dtype == "F8_E8M0"; }

  [[noreturn]] void refuse(std::string const& fault) const {
    throw InputError(where(), fmt::format("the quantised tensor {} is damaged: {} {}. {}", whole_,
                                          name_, fault, advice));
  }

  void require(std::int64_t count, bool of_bytes) const {
    auto const found = elements(stored().shape);
    if (found != count) refuse(fmt::format("has {} elements, and should have {}", found, count));
    bool const has_floats = stored().dtype == "F32" || stored().dtype.ends_with("F16");
    if (!(of_bytes ? has_bytes() : has_floats))
      refuse(
          fmt::format("is {}, and should hold {}", stored().dtype, of_bytes ? "bytes" : "floats"));
  }

  Codes codes(std::int64_t first, std::int64_t end) const {
    Codes read(end - first);
    file_->read_bytes(name_, first, read.data(), end - first);
    return read;
  }

  /// Bytes are powers of two.
  std::vector<float> floats(std::int64_t first, std::int64_t end) const {
    std::vector<float> read(end - first);
    if (has_bytes()) {
      std::ranges::transform(codes(first, end), read.begin(),
                             [](int power) { return std::ldexp(1.0F, power - 127); });
    } else {
      file_->read(name_, first, read);
    }
    if (!std::ranges::all_of(read, [](float value) { return std::isfinite(value); }))
      refuse("holds a value that is not finite");
    return read;
  }

 private:
  static constexpr char const* advice = "Download or save the model again.";

  std::string whole_;
  std::string name_;
  SafetensorsReader const* file_ = nullptr;
};

/// Reads elements of four bits, which share a scale in blocks. scales(first, end) gives those.
template <class Scales>
auto nibble_reader(StoredPart const& codes, std::vector<float> const& values, bool high_first,
                   std::int64_t block, Scales const& scales) {
  return [=](std::int64_t first, std::span<float> to) {
    auto const end = first + std::ssize(to);
    auto const bytes = codes.codes(first / 2, ceil_div(end, 2));
    auto i = first;
    for (float const scale : scales(first / block, ceil_div(end, block))) {
      for (auto const stop = std::min(end, (i / block + 1) * block); i < stop; ++i) {
        int const shift = (i % 2 == 0) == high_first ? 4 : 0;
        to[i - first] = values[bytes[i / 2 - first / 2] >> shift & 15] * scale;
      }
    }
  };
}

/// What bitsandbytes keeps as JSON beside a tensor.
struct QuantState {
  Shape shape;
  std::int64_t block = 0;
  std::int64_t nested_block = 0;  // 0 if the scales are floats
  float nested_offset = 0;

  explicit QuantState(StoredPart const& part) {
    constexpr std::int64_t most_bytes = 1 << 16;
    if (part.stored().bytes > most_bytes) part.refuse("is too long");
    auto const text = part.codes(0, part.stored().bytes);
    auto const size = [](Value const& given) {
      if (given.integer() < 1 || given.integer() > 1 << 30) throw InputError("out of range");
      return given.integer();
    };
    try {
      auto const json = parse_json(std::string(text.begin(), text.end()), part.name());
      for (auto const& length : json["shape"].items()) shape.push_back(size(length));
      elements(shape);
      block = size(json["blocksize"]);
      if (json["nested_blocksize"].is_null() && json["nested_offset"].is_null()) return;
      nested_block = size(json["nested_blocksize"]);
      nested_offset = static_cast<float>(json["nested_offset"].number());
    } catch (InputError const&) {
      part.refuse("is not the JSON of a shape and a blocksize");
    }
  }
};

QuantisedTensor four_bit_tensor(TensorHomes const& homes, std::string const& name,
                                std::string const& state_name) {
  StoredPart const json(homes, name, state_name, {});
  QuantState const state(json);
  QuantisedTensor tensor{.shape = state.shape, .has_rows_of_outputs = true};
  auto const part = [&](char const* ending) {
    return StoredPart(homes, name, tensor.parts.emplace_back(name + ending), json.where());
  };
  auto const codes = part("");
  auto const absmax = part(".absmax");
  auto const table = part(".quant_map");
  tensor.parts.push_back(state_name);

  // The codes may be filed under any dtype, and fill whole elements of it.
  auto const bytes = codes.stored().bytes;
  auto const width = bytes / std::max<std::int64_t>(elements(codes.stored().shape), 1);
  auto const needed = ceil_div(elements(state.shape), 2);
  if (bytes < needed || bytes >= needed + width)
    codes.refuse(
        fmt::format("has {} bytes, and {} takes {}", bytes, to_string(state.shape), needed));
  auto const blocks = ceil_div(elements(state.shape), state.block);
  absmax.require(blocks, state.nested_block > 0);
  table.require(16, false);
  auto const values = table.floats(0, 16);
  bool is_nf4 = state.block == Nf4Block::size;
  for (int code = 0; code < 16; ++code) is_nf4 = is_nf4 && values[code] == nf4_value(code);
  if (is_nf4) tensor.encoding = Encoding::nf4;

  if (state.nested_block == 0) {
    tensor.read = nibble_reader(codes, values, true, state.block,
                                [=](auto first, auto end) { return absmax.floats(first, end); });
    return tensor;
  }
  auto const outer = part(".nested_absmax");
  auto const outer_table = part(".nested_quant_map");
  outer.require(ceil_div(blocks, state.nested_block), false);
  outer_table.require(256, false);
  auto const scales = [=, shares = outer_table.floats(0, 256)](std::int64_t first,
                                                               std::int64_t end) {
    auto const skipped = first / state.nested_block;
    auto const largest = outer.floats(skipped, ceil_div(end, state.nested_block));
    std::vector<float> found;
    for (auto const code : absmax.codes(first, end))
      found.push_back(shares[code] * largest[first++ / state.nested_block - skipped]);
    // Apart from the product, which bitsandbytes rounds.
    for (float& scale : found) scale += state.nested_offset;
    return found;
  };
  tensor.read = nibble_reader(codes, values, true, state.block, scales);
  return tensor;
}

QuantisedTensor mxfp4_tensor(TensorHomes const& homes, std::string const& name,
                             Position const& where) {
  constexpr std::int64_t block = 32;
  StoredPart const codes(homes, name, name + "_blocks", where);
  StoredPart const scales(homes, name, name + "_scales", where);
  auto shape = codes.stored().shape;
  if (!codes.has_bytes() || shape.size() < 2 || shape.back() != block / 2)
    codes.refuse(fmt::format("is {} of shape {}, and not blocks of 16 bytes", codes.stored().dtype,
                             to_string(shape)));
  shape.pop_back();
  if (scales.stored().shape != shape)
    scales.refuse(fmt::format("has the shape {}, and should have {}",
                              to_string(scales.stored().shape), to_string(shape)));
  scales.require(elements(shape), true);
  shape.back() *= block;
  std::vector<float> values = {0, 0.5, 1, 1.5, 2, 3, 4, 6};
  for (int code = 0; code < 8; ++code) values.push_back(-values[code]);
  return {.shape = shape,
          .parts = {codes.name(), scales.name()},
          .read = nibble_reader(codes, values, false, block,
                                [=](auto first, auto end) { return scales.floats(first, end); }),
          .has_rows_of_outputs = true};
}

std::vector<float> e4m3_values() {
  std::vector<float> values;
  for (int code = 0; code < 256; ++code) {
    int const power = code >> 3 & 15;
    auto const units = static_cast<float>((code & 7) + (power > 0 ? 8 : 0));
    values.push_back(std::ldexp(code < 128 ? units : -units, std::max(power, 1) - 10));
  }
  values[127] = values[255] = NAN;
  return values;
}

Shape fp8_block(Value const& settings) {
  auto const& given = settings["weight_block_size"];
  Shape block;
  for (auto const& size : items_of(given))
    block.push_back(size.kind() == Value::Kind::integer ? size.integer() : 0);
  if (block.size() == 2 && std::ranges::min(block) > 0 && std::ranges::max(block) <= 1 << 30)
    return block;
  throw InputError(settings.position(),
                   fmt::format("\"weight_block_size\" is {}, and Keel reads FP8 only in blocks, "
                               "such as [128, 128]. Start from the unquantised model.",
                               to_string(given)));
}

QuantisedTensor fp8_tensor(TensorHomes const& homes, std::string const& name, Shape const& block) {
  StoredPart const codes(homes, name, name, {});
  StoredPart const scales(homes, name, name + "_scale_inv", codes.where());
  auto const shape = codes.stored().shape;
  if (shape.size() < 2) codes.refuse("is no matrix");
  auto const rows = shape[shape.size() - 2];
  auto const columns = shape.back();
  auto grid = shape;
  auto const down = grid[grid.size() - 2] = ceil_div(rows, block[0]);
  auto const across = grid.back() = ceil_div(columns, block[1]);
  if (scales.stored().shape != grid) {
    scales.refuse(fmt::format("has the shape {}, and blocks of {} need {}",
                              to_string(scales.stored().shape), to_string(block), to_string(grid)));
  }
  scales.require(elements(grid), scales.has_bytes());
  auto const read = [=, values = e4m3_values()](std::int64_t first, std::span<float> to) {
    auto const bytes = codes.codes(first, first + std::ssize(to));
    for (std::int64_t i = 0; i < std::ssize(to);) {
      auto const row = (first + i) / columns;
      auto const band = (row / rows * down + row % rows / block[0]) * across;
      auto const factors = scales.floats(band, band + across);
      for (auto column = (first + i) % columns; column < columns && i < std::ssize(to);
           ++column, ++i)
        to[i] = values[bytes[i]] * factors[column / block[1]];
    }
    if (std::ranges::any_of(to, [](float value) { return std::isnan(value); }))
      codes.refuse("holds NaN");
  };
  return {shape, {name, scales.name()}, read};
}

/// Empty for a folder that is not quantised.
std::string method_of(Value const& settings) {
  if (settings.is_null() || settings.entries().empty()) return {};
  auto const& named = settings["quant_method"];
  if (settings["load_in_8bit"] == Value(true)) return "bitsandbytes' 8 bits";
  if (named.is_null())
    return settings["load_in_4bit"] == Value(true) ? "bitsandbytes" : "an unnamed method";
  return named.text();
}

}  // namespace

void check_quantisation(Value const& config) {
  auto const& settings = config["quantization_config"];
  auto const method = method_of(settings);
  if (method == "fp8") fp8_block(settings);
  if (method.empty() || method == "bitsandbytes" || method == "fp8" || method == "mxfp4") return;
  throw InputError(
      settings.position(),
      fmt::format("\"quantization_config\" says that the weights are stored by {}, and "
                  "Keel reads only bitsandbytes' 4 bits, fp8 and mxfp4. Start from the "
                  "unquantised model; model.quantize: nf4 keeps it in 4 bits.",
                  method));
}

std::map<std::string, QuantisedTensor> find_quantised(TensorHomes const& homes,
                                                      Value const& config) {
  auto const& settings = config["quantization_config"];
  auto const method = method_of(settings);
  std::map<std::string, QuantisedTensor> found;
  for (auto const& [stored, file] : homes) {
    auto const before = [&stored = stored](std::string_view ending) {
      return stored.ends_with(ending) ? stored.substr(0, stored.size() - ending.size()) : "";
    };
    Position const where{file->file().path()};
    auto const& dtype = file->tensors().at(stored).dtype;
    if (method == "bitsandbytes") {
      for (auto const* const state :
           {".quant_state.bitsandbytes__nf4", ".quant_state.bitsandbytes__fp4"}) {
        if (auto const name = before(state); !name.empty())
          found[name] = four_bit_tensor(homes, name, stored);
      }
    } else if (method == "fp8" && dtype == "F8_E4M3") {
      found[stored] = fp8_tensor(homes, stored, fp8_block(settings));
    } else if (method == "mxfp4") {
      for (auto const* const ending : {"_blocks", "_scales"}) {
        if (auto const name = before(ending); !name.empty())
          found[name] = mxfp4_tensor(homes, name, where);
      }
    }
  }
  for (auto const& [stored, file] : homes) {
    if (!homes.contains(stored + ".absmax") || found.contains(stored)) continue;
    throw InputError(
        {file->file().path()},
        fmt::format(
            "the quantised tensor {} lacks its {}. Download or save the model again.", stored,
            method == "bitsandbytes" ? "quant_state" : "\"quantization_config\" in config.json"));
  }
  return found;
}

}  // namespace keel
