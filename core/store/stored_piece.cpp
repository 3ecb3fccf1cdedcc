#include "store/stored_piece.hpp"

#include <fmt/core.h>

#include <algorithm>
#include <charconv>
#include <optional>
#include <tuple>

namespace keel {
namespace {

struct Shard {
  std::string kind;
  int rank = 0;
};

std::optional<Shard> shard_named(std::string const& file) {
  auto const dash = file.find('-');
  if (dash == std::string::npos) return std::nullopt;
  Shard shard{file.substr(0, dash)};
  std::from_chars(file.data() + dash + 1, file.data() + file.size(), shard.rank);
  return shard_name(shard.kind, shard.rank) == file ? std::optional(shard) : std::nullopt;
}

/// Makes `next` a part of `piece`, if it carries on in the same way.
bool absorb(StoredPiece& piece, StoredPiece const& next) {
  bool const follows = next.window == piece.window && next.key == piece.key &&
                       next.count == piece.count &&
                       next.begin == piece.begin + piece.count * piece.repeat;
  if (!follows) return false;
  auto const first = shard_named(piece.file);
  auto const second = shard_named(next.file);
  if (!first || !second || first->kind != second->kind) return false;
  auto const stride = second->rank - first->rank - (piece.repeat - 1) * piece.stride;
  auto const keeps_stride = [&](StoredPiece const& one) {
    return one.repeat == 1 || one.stride == stride;
  };
  if (stride <= 0 || !keeps_stride(piece) || !keeps_stride(next)) return false;
  piece.repeat += next.repeat;
  piece.stride = stride;
  return true;
}

}  // namespace

std::string shard_name(std::string const& kind, std::int64_t rank) {
  return fmt::format("{}-{:05}.safetensors", kind, rank);
}

StoredPiece repetition(StoredPiece const& piece, std::int64_t index) {
  StoredPiece one{piece.file, piece.key, piece.window, piece.begin + index * piece.count,
                  piece.count};
  if (index == 0) return one;
  auto const first = shard_named(piece.file);
  one.file = first ? shard_name(first->kind, first->rank + index * piece.stride) : "";
  return one;
}

std::vector<StoredPiece> joined(std::vector<StoredPiece> pieces) {
  auto const place = [](StoredPiece const& piece) {
    return std::tie(piece.window.offset, piece.window.shape, piece.begin);
  };
  std::sort(pieces.begin(), pieces.end(),
            [&](StoredPiece const& a, StoredPiece const& b) { return place(a) < place(b); });
  std::vector<StoredPiece> fewer;
  for (auto& piece : pieces) {
    if (fewer.empty() || !absorb(fewer.back(), piece)) fewer.push_back(std::move(piece));
  }
  return fewer;
}

}  // namespace keel
