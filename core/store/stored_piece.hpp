#pragma once

#include <string>
#include <vector>

#include "plan/program.hpp"

namespace keel {

/// Elements [begin, begin + count), in row-major order, of a window of a tensor. With `repeat`, it
/// stands for that many such runs, end to end, in the files of ranks that are `stride` apart. A
/// tensor then takes the same room in a manifest however many ranks share it.
struct StoredPiece {
  std::string file;
  std::string key;  // its name in that safetensors file
  Window window;
  std::int64_t begin = 0;
  std::int64_t count = 0;
  std::int64_t repeat = 1;
  std::int64_t stride = 0;

  bool operator==(StoredPiece const&) const = default;
};

/// "rank-00003.safetensors", for the kind "rank".
std::string shard_name(std::string const& kind, std::int64_t rank);

/// One of the runs that a piece stands for. Its file is empty if the piece's is no shard_name.
StoredPiece repetition(StoredPiece const& piece, std::int64_t index);

/// The same elements in as few pieces as `repeat` allows.
std::vector<StoredPiece> joined(std::vector<StoredPiece> pieces);

}  // namespace keel
