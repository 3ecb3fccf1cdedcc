#include "store/checkpoint_manifest.hpp"

#include <fmt/core.h>

#include <algorithm>
#include <array>
#include <charconv>
#include <limits>
#include <nlohmann/json.hpp>

#include "base/checksum.hpp"
#include "base/dtype_named.hpp"
#include "base/suggest.hpp"

namespace keel {
namespace {

using Json = nlohmann::json;

constexpr char const* format_name = "keel-checkpoint";
constexpr int deepest_nesting = 16;
constexpr std::size_t most_dimensions = 16;
constexpr std::int64_t largest_count = std::int64_t{1} << 56;
constexpr std::int64_t most_ranks = std::int64_t{1} << 30;

std::string hex(std::uint64_t value) { return fmt::format("{:016x}", value); }

std::string seal_line(std::string_view rest) {
  return "{\"xxh3\": \"" + hex(checksum(rest)) + "\",\n";
}

/// One entry on each line, so that the file can be read and compared. A tree of them all would take
/// ten times the memory of the text.
template <class Entry, class AsJson>
std::string lines_of(std::map<std::string, Entry> const& entries, AsJson const& as_json) {
  std::string text = "{";
  for (auto const& [name, entry] : entries) {
    text +=
        (text.size() == 1 ? "\n  " : ",\n  ") + Json(name).dump() + ": " + as_json(entry).dump();
  }
  text += "\n}";
  return text;
}

Json const& field(Json const& object, char const* key, Json::value_t type) {
  auto const found = object.find(key);
  if (found == object.end()) throw InputError(fmt::format("'{}' is missing", key));
  if (found->type() != type) throw InputError(fmt::format("'{}' has the wrong type", key));
  return *found;
}

std::string text_field(Json const& object, char const* key) {
  return field(object, key, Json::value_t::string).get<std::string>();
}

std::int64_t as_count(Json const& value, char const* key) {
  if (!value.is_number_unsigned() || value.get<std::uint64_t>() > largest_count) {
    throw InputError(fmt::format("'{}' is not a count", key));
  }
  return value.get<std::int64_t>();
}

std::int64_t count_field(Json const& object, char const* key) {
  return as_count(field(object, key, Json::value_t::number_unsigned), key);
}

Shape shape_field(Json const& object, char const* key) {
  Shape shape;
  for (auto const& size : field(object, key, Json::value_t::array)) {
    shape.push_back(as_count(size, key));
  }
  if (shape.size() > most_dimensions) throw InputError(fmt::format("'{}' is too long", key));
  return shape;
}

Progress parse_progress(Json const& json) {
  auto const scale = field(json, "loss_scale", Json::value_t::number_float).get<double>();
  if (scale < 0 || scale > std::numeric_limits<float>::max()) {
    throw InputError("'loss_scale' is out of range");
  }
  Progress progress{.step = count_field(json, "step"),
                    .data_position = count_field(json, "data_position"),
                    .updates = count_field(json, "updates"),
                    .steps_since_rescale = count_field(json, "steps_since_rescale"),
                    .loss_scale = static_cast<float>(scale),
                    .skipped_in_a_row = count_field(json, "skipped_in_a_row")};
  if (!json.contains("healthy_step")) {
    progress.healthy_step = std::max<std::int64_t>(progress.step - progress.skipped_in_a_row, 0);
    return progress;
  }
  progress.healthy_step = count_field(json, "healthy_step");
  progress.mean_loss = field(json, "mean_loss", Json::value_t::number_float).get<double>();
  progress.lowest_mean_loss =
      field(json, "lowest_mean_loss", Json::value_t::number_float).get<double>();
  if (json.contains("loss_spread")) {
    progress.loss_spread = field(json, "loss_spread", Json::value_t::number_float).get<double>();
  }
  return progress;
}

std::uint64_t hex_field(Json const& object, char const* key) {
  auto const digits = text_field(object, key);
  std::uint64_t value = 0;
  std::from_chars(digits.data(), digits.data() + digits.size(), value, 16);
  if (hex(value) != digits) throw InputError(fmt::format("'{}' is not 16 hexadecimal digits", key));
  return value;
}

SavedFile parse_file(std::string const& name, Json const& json) {
  if (name.empty() || name == "." || name == ".." ||
      name.find_first_of(std::string_view("/\\\0", 3)) != std::string::npos) {
    throw InputError(fmt::format("'{}' is not the name of a file in the same folder", name));
  }
  return {count_field(json, "bytes"), hex_field(json, "xxh3")};
}

StoredShard parse_shard(Json const& json, Shape const& whole) {
  StoredShard shard{text_field(json, "file"), text_field(json, "key"),
                    Box{shape_field(json, "offset"), shape_field(json, "shape")},
                    count_field(json, "begin"), count_field(json, "count")};
  if (json.contains("repeat")) {
    shard.repeat = count_field(json, "repeat");
    shard.stride = count_field(json, "stride");
    if (shard.repeat < 2 || shard.stride < 1 || shard.stride > most_ranks / shard.repeat) {
      throw InputError("a piece repeats over too few or too many ranks");
    }
  }
  auto const& box = shard.box;
  bool inside = box.offset.size() == whole.size() && box.shape.size() == whole.size();
  for (std::size_t dim = 0; inside && dim < whole.size(); ++dim) {
    inside = box.offset[dim] + box.shape[dim] <= whole[dim];
  }
  if (!inside || shard.count == 0 ||
      shard.count > (elements(box.shape) - shard.begin) / shard.repeat) {
    throw InputError("a piece lies outside it");
  }
  return shard;
}

Format format_named(std::string const& name) {
  for (auto const encoding : {Encoding::nf4, Encoding::int8, Encoding::uint8}) {
    if (Format const format(DType::f32, encoding); to_string(format) == name) return format;
  }
  return dtype_named(name);
}

/// Whether each of its runs begins on a block, and ends on one or with the tensor.
bool follows_blocks(StoredShard const& shard, Shape const& whole, std::int64_t block) {
  bool const ends_tensor = shard.begin + shard.count == elements(whole);
  if (shard.begin % block != 0 || (shard.count % block != 0 && !ends_tensor)) return false;
  std::int64_t inner = 1;
  for (auto dim = whole.size(); dim-- > 0; inner *= whole[dim]) {
    if (shard.box.shape[dim] == whole[dim]) continue;
    return std::ranges::all_of(std::array{whole[dim], shard.box.offset[dim], shard.box.shape[dim]},
                               [&](std::int64_t size) { return size * inner % block == 0; });
  }
  return true;
}

SavedTensor parse_tensor(Json const& json) {
  SavedTensor tensor{format_named(text_field(json, "dtype")), shape_field(json, "shape"), {}};
  for (auto const& entry : field(json, "pieces", Json::value_t::array)) {
    auto const& shard = tensor.shards.emplace_back(parse_shard(entry, tensor.shape));
    if (!follows_blocks(shard, tensor.shape, tensor.format.block()))
      throw InputError("a piece cuts through a block");
  }
  return tensor;
}

/// The files between a shard's first and its last are looked up when they are read.
void check_complete(SavedTensor const& tensor, Manifest const& manifest) {
  auto missing = elements(tensor.shape);
  for (auto const& shard : tensor.shards) {
    for (auto const& file : {shard.file, repetition(shard, shard.repeat - 1).file}) {
      if (manifest.files.contains(file)) continue;
      throw InputError(fmt::format("the file '{}' is not listed", file));
    }
    missing -= shard.count * shard.repeat;
    if (missing < 0) break;
  }
  if (missing != 0) throw InputError("its pieces do not add up to its size");
}

Json as_json(SavedTensor const& tensor) {
  auto shards = Json::array();
  for (auto const& shard : tensor.shards) {
    shards.push_back({{"file", shard.file},
                      {"key", shard.key},
                      {"offset", shard.box.offset},
                      {"shape", shard.box.shape},
                      {"begin", shard.begin},
                      {"count", shard.count}});
    if (shard.repeat == 1) continue;
    shards.back()["repeat"] = shard.repeat;
    shards.back()["stride"] = shard.stride;
  }
  return {
      {"dtype", to_string(tensor.format)}, {"shape", tensor.shape}, {"pieces", std::move(shards)}};
}

int version_needed(SavedTensors const& tensors) {
  int version = 1;
  for (auto const& tensor : tensors) {
    if (tensor.second.format.is_encoded()) return 3;
    for (auto const& shard : tensor.second.shards) {
      if (shard.repeat > 1) version = 2;
    }
  }
  return version;
}

Manifest parse_contents(Json const& json) {
  Manifest manifest;
  manifest.progress = parse_progress(field(json, "progress", Json::value_t::object));
  if (json.contains("weights_hash")) manifest.weights_hash = hex_field(json, "weights_hash");
  for (auto const& file : field(json, "files", Json::value_t::object).items()) {
    manifest.files[file.key()] = parse_file(file.key(), file.value());
  }
  for (auto const& tensor : field(json, "tensors", Json::value_t::object).items()) {
    try {
      auto const& saved = manifest.tensors[tensor.key()] = parse_tensor(tensor.value());
      check_complete(saved, manifest);
    } catch (InputError const& error) {
      throw InputError(fmt::format("tensor '{}': {}", tensor.key(), error.what()));
    }
  }
  return manifest;
}

/// The library's own hook for this makes parsing quadratic.
void check_nesting(std::string_view text) {
  int depth = 0;
  bool quoted = false;
  for (std::size_t at = 0; at < text.size(); ++at) {
    char const letter = text[at];
    if (quoted && letter == '\\') ++at;
    if (letter == '"') quoted = !quoted;
    if (quoted) continue;
    if (letter == ']' || letter == '}') --depth;
    if ((letter == '[' || letter == '{') && ++depth > deepest_nesting) {
      throw InputError("it is nested too deeply");
    }
  }
}

}  // namespace

std::string to_json(SavedTensors const& tensors) { return lines_of(tensors, as_json); }

void add_shards(SavedTensors& tensors, std::string_view json) {
  auto const tree = Json::parse(json);
  for (auto const& entry : tree.items()) {
    auto more = parse_tensor(entry.value());
    auto& tensor = tensors[entry.key()];
    more.shards.insert(more.shards.end(), tensor.shards.begin(), tensor.shards.end());
    tensor = {more.format, more.shape, joined(std::move(more.shards))};
  }
}

std::string to_json(Manifest const& manifest) {
  auto const& progress = manifest.progress;
  Json const where = {{"step", progress.step},
                      {"data_position", progress.data_position},
                      {"updates", progress.updates},
                      {"steps_since_rescale", progress.steps_since_rescale},
                      {"loss_scale", progress.loss_scale},
                      {"skipped_in_a_row", progress.skipped_in_a_row},
                      {"healthy_step", progress.healthy_step},
                      {"mean_loss", progress.mean_loss},
                      {"lowest_mean_loss", progress.lowest_mean_loss},
                      {"loss_spread", progress.loss_spread}};
  auto const files = lines_of(manifest.files, [](SavedFile const& file) {
    return Json{{"bytes", file.bytes}, {"xxh3", hex(file.checksum)}};
  });
  auto const hash =
      manifest.weights_hash ? "\"weights_hash\": \"" + hex(*manifest.weights_hash) + "\",\n" : "";
  return fmt::format(
      "{{\"format\": \"{}\",\n\"version\": {},\n\"progress\": {},\n{}\"files\": {},\n\"tensors\": "
      "{}}}\n",
      format_name, version_needed(manifest.tensors), where.dump(), hash, files,
      to_json(manifest.tensors));
}

Manifest parse_manifest(std::string_view json, std::string const& origin) {
  std::int64_t version = 0;
  try {
    check_nesting(json);
    auto const tree = Json::parse(json);
    if (text_field(tree, "format") != format_name) throw InputError("it is not Keel's manifest");
    version = count_field(tree, "version");
    if (version == 0) throw InputError("there is no format version 0");
    if (version <= checkpoint_format_version) return parse_contents(tree);
  } catch (InputError const& error) {
    throw InputError({origin}, error.what());
  } catch (Json::exception const& error) {
    throw InputError({origin}, fmt::format("it is not valid JSON ({})", error.what()));
  }
  throw NewerFormat({origin}, fmt::format("the checkpoint has format version {}, and this release "
                                          "reads up to {}. Use the Keel that wrote it.",
                                          version, checkpoint_format_version));
}

std::vector<std::string> saved_parameters(Manifest const& manifest) {
  auto names = keys_of(manifest.tensors);
  std::erase_if(names, [](std::string const& name) { return name.find(':') != std::string::npos; });
  return names;
}

std::string seal(std::string const& json) {
  auto const rest = json.substr(1);
  return seal_line(rest) + rest;
}

void check_seal(std::string_view text, std::string const& origin) {
  auto const end = text.find('\n');
  if (end == std::string_view::npos || text.substr(0, end + 1) != seal_line(text.substr(end + 1))) {
    throw InputError({origin}, "its checksum does not match its contents");
  }
}

}  // namespace keel
