#pragma once

#include <string>
#include <vector>

#include "plan/program.hpp"
#include "store/safetensors.hpp"

namespace keel {

/// Elements [begin, begin + count), in row-major order, of a box of a tensor. With `repeat`, it
/// stands for that many such runs, end to end, in the files of ranks that are `stride` apart. A
/// tensor then takes the same room in a manifest however many ranks share it.
struct StoredShard {
  std::string file;
  std::string key;  // its name in that safetensors file
  Box box;
  std::int64_t begin = 0;
  std::int64_t count = 0;
  std::int64_t repeat = 1;
  std::int64_t stride = 0;

  bool operator==(StoredShard const&) const = default;
};

/// "rank-00003.safetensors", for the kind "rank".
std::string shard_file_name(std::string const& kind, std::int64_t rank);

/// A shard as its file lists it.
TensorEntry entry_of(std::string key, Shard const& shard);

/// One of the runs that a shard stands for. Its file is empty if the shard's is no shard_file_name.
StoredShard repetition(StoredShard const& shard, std::int64_t index);

/// The same elements in as few shards as `repeat` allows.
std::vector<StoredShard> joined(std::vector<StoredShard> shards);

}  // namespace keel
