#include "run/engine/shard_file.hpp"

#include <fmt/core.h>

#include <algorithm>
#include <map>
#include <stdexcept>

#include "base/checksum.hpp"
#include "comm/world.hpp"
#include "graph/queries.hpp"
#include "store/elements.hpp"
#include "store/weights_hash.hpp"

namespace keel {
namespace {

/// Of a shard's elements [first, first + count), which are at `data`.
std::uint64_t hash_of_part(std::string const& name, Shard const& shard, std::int64_t first,
                           std::int64_t count, std::byte const* data) {
  auto const format = shard.format;
  std::uint64_t hash = 0;
  for_each_run(shard, first, count,
               [&](std::int64_t global, std::int64_t local, std::int64_t length) {
                 hash += hash_of_run(name, format, global,
                                     std::span(data + format.bytes(local), format.bytes(length)));
               });
  return hash;
}

}  // namespace

std::vector<std::string> saved_names(Engine const& engine) {
  std::map<int, std::string> evaluated_slots;
  for (auto const& shard : engine.program().state) {
    if (shard.evaluated) evaluated_slots[shard.parameter] = shard.slot;
  }
  std::vector<std::string> names;
  for (auto const& shard : engine.program().state) {
    auto slot = shard.evaluated ? "" : shard.slot;
    if (shard.slot.empty() && evaluated_slots.contains(shard.parameter)) {
      slot = evaluated_slots.at(shard.parameter) + ".trained";
    }
    names.push_back(saved_name(parameter_name(engine.graph(), shard.parameter), slot));
  }
  return names;
}

ShardFile::ShardFile(Engine const& engine, Kind kind)
    : engine_(engine),
      name_(shard_file_name(kind == Kind::frozen ? "frozen" : "rank", engine.world().rank())) {
  auto const names = saved_names(engine);
  for (std::size_t i = 0; i < names.size(); ++i) {
    auto const& shard = engine.program().state[i];
    if (shard.owner && shard.count > 0 && shard.frozen == (kind == Kind::frozen)) {
      shards_.push_back({names[i], &shard});
    }
  }
  // So that the manifest alone tells how to write a frozen file again.
  if (kind == Kind::frozen) std::ranges::stable_sort(shards_, {}, &Named::name);
  // Wide types go first, so that every tensor is aligned for readers that map the file.
  std::stable_sort(shards_.begin(), shards_.end(), [](Named const& a, Named const& b) {
    return size_of(a.shard->format.word) > size_of(b.shard->format.word);
  });
  std::map<std::string, int> earlier;
  for (auto const& [name, shard] : shards_) {
    // A part does not pass for the whole tensor, and has the same key on every rank.
    auto const key =
        shard->count == elements(shard->whole) ? name : fmt::format("{}#{}", name, earlier[name]++);
    entries_.push_back(entry_of(key, *shard));
    data_bytes_ += shard->span.bytes;
  }
  if (!empty()) header_ = safetensors_header(entries_);
}

void ShardFile::list(SavedTensors& tensors) const {
  for (std::size_t i = 0; i < shards_.size(); ++i) {
    auto const& shard = *shards_[i].shard;
    auto& tensor = tensors[shards_[i].name];
    tensor.format = shard.format;
    tensor.shape = shard.whole;
    tensor.shards.push_back({name_, entries_[i].name, shard.box, shard.begin, shard.count});
  }
}

WrittenFile ShardFile::stream(std::span<std::byte const> snapshot, Sink const& sink) const {
  Checksum sum;
  sum.add(header_.data(), header_.size());
  std::vector<std::byte> buffer;
  std::int64_t done = 0;
  std::uint64_t weights_hash = 0;
  for (auto const& named : shards_) {
    auto const& shard = *named.shard;
    bool const is_weight = named.name.find(':') == std::string::npos;
    for_each_transfer(shard.count, [&](std::int64_t first, std::int64_t count) {
      auto const length = shard.format.bytes(count);
      if (snapshot.empty()) {
        if (std::ssize(buffer) < length) buffer = std::vector<std::byte>(length);
        engine_.read_raw(shard, first, std::span(buffer).first(length));
      }
      auto const* const data = snapshot.empty() ? buffer.data() : snapshot.data() + done;
      sum.add(data, length);
      if (is_weight) weights_hash += hash_of_part(named.name, shard, first, count, data);
      sink(std::span(data, length));
      done += length;
    });
  }
  return {{bytes(), sum.value()}, weights_hash};
}

WrittenFile ShardFile::summary() const {
  return stream({}, [](std::span<std::byte const>) {});
}

WrittenFile ShardFile::write(std::filesystem::path const& folder) const {
  return write(folder, {});
}

WrittenFile ShardFile::write(std::filesystem::path const& folder,
                             std::span<std::byte const> snapshot) const {
  if (empty()) return {};
  SafetensorsWriter writer(folder / name_, entries_);
  auto const saved = stream(snapshot, [&](std::span<std::byte const> data) {
    writer.append(data.data(), std::ssize(data));
  });
  writer.finish();
  return saved;
}

void ShardFile::copy_to(std::span<std::byte> snapshot) const {
  if (std::ssize(snapshot) < data_bytes_) throw std::logic_error("the plan has no snapshot");
  for (auto const& named : shards_) {
    auto const length = named.shard->span.bytes;
    engine_.read_raw(*named.shard, 0, snapshot.first(length));
    snapshot = snapshot.subspan(length);
  }
}

}  // namespace keel
