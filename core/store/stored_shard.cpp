#include "store/stored_shard.hpp"

#include <fmt/core.h>

#include <algorithm>
#include <charconv>
#include <optional>
#include <tuple>

namespace keel {
namespace {

struct ShardFileName {
  std::string kind;
  int rank = 0;
};

std::optional<ShardFileName> parse_file_name(std::string const& file) {
  auto const dash = file.find('-');
  if (dash == std::string::npos) return std::nullopt;
  ShardFileName name{file.substr(0, dash)};
  std::from_chars(file.data() + dash + 1, file.data() + file.size(), name.rank);
  return shard_file_name(name.kind, name.rank) == file ? std::optional(name) : std::nullopt;
}

/// Makes `next` a part of `shard`, if it carries on in the same way.
bool absorb(StoredShard& shard, StoredShard const& next) {
  bool const follows = next.box == shard.box && next.key == shard.key &&
                       next.count == shard.count &&
                       next.begin == shard.begin + shard.count * shard.repeat;
  if (!follows) return false;
  auto const first = parse_file_name(shard.file);
  auto const second = parse_file_name(next.file);
  if (!first || !second || first->kind != second->kind) return false;
  auto const stride = second->rank - first->rank - (shard.repeat - 1) * shard.stride;
  auto const keeps_stride = [&](StoredShard const& one) {
    return one.repeat == 1 || one.stride == stride;
  };
  if (stride <= 0 || !keeps_stride(shard) || !keeps_stride(next)) return false;
  shard.repeat += next.repeat;
  shard.stride = stride;
  return true;
}

}  // namespace

std::string shard_file_name(std::string const& kind, std::int64_t rank) {
  return fmt::format("{}-{:05}.safetensors", kind, rank);
}

TensorEntry entry_of(std::string key, Shard const& shard) {
  auto const words = shard.format.words(shard.count);
  bool const fills_box = words == elements(shard.box.shape);
  return {std::move(key), shard.format.word, fills_box ? shard.box.shape : Shape{words}};
}

StoredShard repetition(StoredShard const& shard, std::int64_t index) {
  StoredShard one{shard.file, shard.key, shard.box, shard.begin + index * shard.count, shard.count};
  if (index == 0) return one;
  auto const first = parse_file_name(shard.file);
  one.file = first ? shard_file_name(first->kind, first->rank + index * shard.stride) : "";
  return one;
}

std::vector<StoredShard> joined(std::vector<StoredShard> shards) {
  auto const place = [](StoredShard const& shard) {
    return std::tie(shard.box.offset, shard.box.shape, shard.begin);
  };
  std::sort(shards.begin(), shards.end(),
            [&](StoredShard const& a, StoredShard const& b) { return place(a) < place(b); });
  std::vector<StoredShard> fewer;
  for (auto& shard : shards) {
    if (fewer.empty() || !absorb(fewer.back(), shard)) fewer.push_back(std::move(shard));
  }
  return fewer;
}

}  // namespace keel
