#include "run/engine/shard_file.hpp"

#include <fmt/core.h>

#include <algorithm>
#include <map>
#include <stdexcept>

#include "base/checksum.hpp"
#include "comm/world.hpp"
#include "graph/queries.hpp"
#include "store/elements.hpp"

namespace keel {

std::vector<std::string> saved_names(Engine const& engine) {
  std::map<int, std::string> evaluated_slots;
  for (auto const& piece : engine.program().state) {
    if (piece.evaluated) evaluated_slots[piece.parameter] = piece.slot;
  }
  std::vector<std::string> names;
  for (auto const& piece : engine.program().state) {
    auto slot = piece.evaluated ? "" : piece.slot;
    if (piece.slot.empty() && evaluated_slots.contains(piece.parameter)) {
      slot = evaluated_slots.at(piece.parameter) + ".trained";
    }
    names.push_back(saved_name(parameter_name(engine.graph(), piece.parameter), slot));
  }
  return names;
}

ShardFile::ShardFile(Engine const& engine, Kind kind)
    : engine_(engine),
      name_(shard_name(kind == Kind::frozen ? "frozen" : "rank", engine.world().rank())) {
  auto const names = saved_names(engine);
  for (std::size_t i = 0; i < names.size(); ++i) {
    auto const& piece = engine.program().state[i];
    if (piece.owner && piece.count > 0 && piece.frozen == (kind == Kind::frozen)) {
      pieces_.push_back({names[i], &piece});
    }
  }
  // So that the manifest alone tells how to write a frozen file again.
  if (kind == Kind::frozen) std::ranges::stable_sort(pieces_, {}, &Named::name);
  // Wide types go first, so that every tensor is aligned for readers that map the file.
  std::stable_sort(pieces_.begin(), pieces_.end(), [](Named const& a, Named const& b) {
    return size_of(a.piece->dtype) > size_of(b.piece->dtype);
  });
  std::map<std::string, int> earlier;
  for (auto const& [name, piece] : pieces_) {
    // A part does not pass for the whole tensor, and has the same key on every rank.
    auto const key =
        piece->count == elements(piece->whole) ? name : fmt::format("{}#{}", name, earlier[name]++);
    bool const fills_window = piece->count == elements(piece->window.shape);
    entries_.push_back(
        {key, piece->dtype, fills_window ? piece->window.shape : Shape{piece->count}});
    data_bytes_ += piece->count * size_of(piece->dtype);
  }
  if (!empty()) header_ = safetensors_header(entries_);
}

void ShardFile::list(SavedTensors& tensors) const {
  for (std::size_t i = 0; i < pieces_.size(); ++i) {
    auto const& piece = *pieces_[i].piece;
    auto& tensor = tensors[pieces_[i].name];
    tensor.dtype = piece.dtype;
    tensor.shape = piece.whole;
    tensor.pieces.push_back({name_, entries_[i].name, piece.window, piece.begin, piece.count});
  }
}

SavedFile ShardFile::stream(std::span<std::byte const> snapshot, Sink const& sink) const {
  Checksum sum;
  sum.add(header_.data(), header_.size());
  std::vector<std::byte> buffer;
  std::int64_t done = 0;
  for (auto const& named : pieces_) {
    auto const& piece = *named.piece;
    for (std::int64_t first = 0; first < piece.count; first += chunk_elements) {
      auto const length = std::min(chunk_elements, piece.count - first) * size_of(piece.dtype);
      if (snapshot.empty()) {
        if (std::ssize(buffer) < length) buffer = std::vector<std::byte>(length);
        engine_.read_raw(piece, first, std::span(buffer).first(length));
      }
      auto const* const data = snapshot.empty() ? buffer.data() : snapshot.data() + done;
      sum.add(data, length);
      sink(std::span(data, length));
      done += length;
    }
  }
  return {bytes(), sum.value()};
}

SavedFile ShardFile::summary() const {
  return stream({}, [](std::span<std::byte const>) {});
}

SavedFile ShardFile::write(std::filesystem::path const& folder) const { return write(folder, {}); }

SavedFile ShardFile::write(std::filesystem::path const& folder,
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
  for (auto const& named : pieces_) {
    auto const length = named.piece->count * size_of(named.piece->dtype);
    engine_.read_raw(*named.piece, 0, snapshot.first(length));
    snapshot = snapshot.subspan(length);
  }
}

}  // namespace keel
