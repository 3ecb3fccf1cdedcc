#include "store/frozen_file.hpp"

#include <fmt/core.h>

#include <algorithm>
#include <cstdio>

#include "base/checksum.hpp"
#include "base/values.hpp"
#include "graph/model_file.hpp"
#include "ops/builtin.hpp"
#include "store/base_model.hpp"
#include "store/checkpoint.hpp"
#include "store/checkpoint_folder.hpp"
#include "store/elements.hpp"
#include "store/grown_weights.hpp"
#include "store/hub_folder.hpp"

namespace keel {
namespace {

namespace fs = std::filesystem;

bool is_frozen_file(std::string const& name) { return name.starts_with("frozen-"); }

struct FrozenShard {
  std::string parameter;
  std::string key;
  Shard shard;
};

/// In the order in which ShardFile writes them.
std::vector<FrozenShard> shards_in(Manifest const& manifest, std::string const& file) {
  std::vector<FrozenShard> shards;
  for (auto const& [name, tensor] : manifest.tensors) {
    for (auto const& stored : tensor.shards) {
      for (std::int64_t index = 0; is_frozen_file(stored.file) && index < stored.repeat; ++index) {
        auto const one = repetition(stored, index);
        if (one.file != file) continue;
        shards.push_back({name,
                          one.key,
                          {.whole = tensor.shape,
                           .box = one.box,
                           .begin = one.begin,
                           .count = one.count,
                           .format = tensor.format}});
      }
    }
  }
  std::ranges::sort(shards, {}, [](FrozenShard const& one) {
    return std::tuple(-size_of(one.shard.format.word), one.parameter, one.key.size(), one.key);
  });
  return shards;
}

/// Earlier releases had another order, which only the file's own header tells.
std::vector<FrozenShard> in_stored_order(std::vector<FrozenShard> shards, fs::path const& file) {
  SafetensorsReader const reader(file);
  std::ranges::stable_sort(shards, {}, [&](FrozenShard const& one) {
    return reader.tensors().contains(one.key) ? reader.tensors().at(one.key).offset : 0;
  });
  return shards;
}

void write_stored_shards(fs::path const& file, std::vector<FrozenShard> const& shards,
                         TensorSource const& weights) {
  std::vector<TensorEntry> entries;
  for (auto const& [parameter, key, shard] : shards) {
    if (weights.shape(parameter) != shard.whole) throw InputError("the base lacks " + parameter);
    entries.push_back(entry_of(key, shard));
  }
  SafetensorsWriter writer(file, entries);
  std::vector<float> values;
  for (auto const& one : shards) {
    for_each_transfer(one.shard.count, [&](std::int64_t first, std::int64_t count) {
      values.resize(count);
      for_each_run(one.shard, first, count, [&](auto global, auto local, auto length) {
        weights.read(one.parameter, global, std::span(values).subspan(local, length));
      });
      writer.append(values, one.shard.format);
    });
  }
  writer.finish();
}

/// A folder's weights, as the run took those that it froze.
std::unique_ptr<TensorSource> frozen_in_folder(Checkpoint const& checkpoint, fs::path const& path) {
  auto const model = checkpoint.record(checkpoint_files::model);
  auto const spec = checkpoint.record(checkpoint_files::spec);
  auto const& seq = spec["data"]["seq_len"];
  Catalog catalog;
  add_builtin_ops(catalog);
  catalog.add(ObjectiveDef{.name = "any task"});  // the parameters do not depend on it
  auto const built = [&](Value const& with) {
    return build_graph(model["definition"].with("task", "any task"),
                       {with, 1, seq.is_null() ? 1 : seq.integer()}, catalog);
  };
  auto const graph = built(model["with"]);
  auto unread = items_of(spec["model"]["fresh"]);
  for (auto const& parameter : graph.parameters) {
    auto const& name = graph.tensors[parameter.tensor].name;
    auto const saved = checkpoint.manifest().tensors.find(name);
    if (saved == checkpoint.manifest().tensors.end() ||
        !is_frozen_file(saved->second.shards.at(0).file))
      unread.emplace_back(name);
  }
  auto const folder = open_hub_folder(path);
  auto const& vocab = folder.with["vocab"];
  auto const before_growing = vocab.is_null() ? graph : built(model["with"].with("vocab", vocab));
  return grow_weights(open_hub_weights(folder, before_growing, Value::list(unread)), graph);
}

/// `place` is a Hugging Face folder or a checkpoint.
bool mend_from(fs::path const& place, Checkpoint const& checkpoint, std::string const& name,
               bool keeps_order) {
  auto const path = checkpoint.folder() / name;
  try {
    auto shards = shards_in(checkpoint.manifest(), name);
    if (keeps_order) shards = in_stored_order(std::move(shards), path);
    auto const weights = checkpoints_in(place).empty() ? frozen_in_folder(checkpoint, place)
                                                       : std::make_unique<Checkpoint>(place);
    Staged staged(path);
    write_stored_shards(staged.path(), shards, *weights);
    auto const written = File::open(staged.path());
    if (SavedFile{written.size(), file_checksum(written)} != checkpoint.manifest().files.at(name))
      return false;
    staged.commit();
  } catch (std::runtime_error const&) {
    return false;  // it is another model by now, or the checkpoint cannot be written
  }
  fmt::print(stderr, "{} was damaged, and has been written again from {}\n", path.string(),
             place.string());
  return true;
}

}  // namespace

bool mend_frozen_file(Checkpoint const& checkpoint, std::string const& name) {
  if (!is_frozen_file(name)) return false;
  for (auto const& folder : first_weights_places(checkpoint)) {
    auto places = checkpoints_in(folder);
    if (places.empty()) places = {folder};
    for (auto const& place : places) {
      if (mend_from(place, checkpoint, name, true) || mend_from(place, checkpoint, name, false))
        return true;
    }
  }
  return false;
}

}  // namespace keel
