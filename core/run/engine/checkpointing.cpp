#include "run/engine/checkpointing.hpp"

#include <fmt/core.h>

#include <algorithm>
#include <iomanip>
#include <set>
#include <sstream>

#include "base/checksum.hpp"
#include "graph/queries.hpp"
#include "run/messages.hpp"
#include "store/checkpoint_folder.hpp"
#include "store/elements.hpp"

namespace keel {
namespace {

namespace fs = std::filesystem;

std::string name_of(Engine const& engine, Piece const& piece) {
  return saved_name(parameter_name(engine.graph(), piece.parameter), piece.slot);
}

std::string shard_name(int rank) { return fmt::format("rank-{:05}.safetensors", rank); }

/// Writes the pieces that this rank owns. Returns what rank 0 needs to list them.
std::string write_shard(Engine const& engine, fs::path const& file) {
  std::vector<Piece> pieces;
  for (auto const& piece : engine.program().state) {
    if (piece.owner && piece.count > 0) pieces.push_back(piece);
  }
  if (pieces.empty()) return {};
  // Wide types go first, so that every tensor is aligned for readers that map the file.
  std::stable_sort(pieces.begin(), pieces.end(), [](Piece const& a, Piece const& b) {
    return size_of(a.dtype) > size_of(b.dtype);
  });

  std::vector<TensorEntry> entries;
  std::ostringstream listing;
  for (auto const& piece : pieces) {
    auto const name = name_of(engine, piece);
    auto const key =
        piece.count == elements(piece.whole) ? name : fmt::format("{}#{}", name, entries.size());
    bool const fills_window = piece.count == elements(piece.window.shape);
    entries.push_back({key, piece.dtype, fills_window ? piece.window.shape : Shape{piece.count}});
    listing << std::quoted(name) << ' ' << std::quoted(key) << ' ' << static_cast<int>(piece.dtype)
            << ' ' << piece.begin << ' ' << piece.count << ' ' << piece.whole.size();
    for (auto const* shape : {&piece.whole, &piece.window.offset, &piece.window.shape}) {
      for (auto const size : *shape) listing << ' ' << size;
    }
    listing << '\n';
  }

  SafetensorsWriter writer(file, entries, {{"format", "pt"}});
  Checksum sum;
  sum.add(writer.header().data(), writer.header().size());
  auto bytes = std::ssize(writer.header());
  std::vector<std::byte> buffer(chunk_elements * sizeof(double));
  for (auto const& piece : pieces) {
    for (std::int64_t first = 0; first < piece.count; first += chunk_elements) {
      auto const length = std::min(chunk_elements, piece.count - first) * size_of(piece.dtype);
      engine.read_raw(piece, first, std::span(buffer).first(length));
      sum.add(buffer.data(), length);
      writer.append(buffer.data(), length);
      bytes += length;
    }
  }
  writer.finish();
  return fmt::format("{} {}\n{}", bytes, sum.value(), listing.str());
}

void list_shard(std::string const& file, std::string const& text, Manifest& manifest) {
  std::istringstream listing(text);
  listing >> manifest.files[file].bytes >> manifest.files[file].checksum;
  for (std::string name; listing >> std::quoted(name);) {
    auto& tensor = manifest.tensors[name];
    auto& piece = tensor.pieces.emplace_back();
    piece.file = file;
    int dtype = 0;
    std::size_t dimensions = 0;
    listing >> std::quoted(piece.key) >> dtype >> piece.begin >> piece.count >> dimensions;
    tensor.dtype = static_cast<DType>(dtype);
    for (auto* shape : {&tensor.shape, &piece.window.offset, &piece.window.shape}) {
      shape->resize(dimensions);
      for (auto& size : *shape) listing >> size;
    }
  }
}

/// `together` puts a rank's number into a message, which would be noise here.
std::string first_complaint(World const& world, std::string const& mine) {
  for (auto const& complaint : world.all_gather(mine)) {
    if (!complaint.empty()) return complaint;
  }
  return {};
}

}  // namespace

std::unique_ptr<Checkpoint> newest_sound_checkpoint(fs::path const& folder, World const& world) {
  // Rank 0's view of the folder counts, since a network file system may show others an older one.
  std::string names;
  world.together([&] {
    if (world.rank() != 0) return;
    for (auto const& path : checkpoints_in(folder)) names += path.string() + '\0';
  });
  std::istringstream candidates(world.broadcast(names));

  std::vector<std::string> damaged;
  for (std::string candidate; std::getline(candidates, candidate, '\0');) {
    std::unique_ptr<Checkpoint> checkpoint;
    std::string damage;
    world.together([&] {
      try {
        checkpoint = std::make_unique<Checkpoint>(candidate);
        checkpoint->verify(world.rank(), world.size());
      } catch (NewerFormat const&) {
        throw;
      } catch (InputError const& error) {
        damage = error.what();
      }
    });
    damage = first_complaint(world, damage);
    if (!damage.empty()) {
      damaged.push_back(damage);
      continue;
    }
    for (auto const& reason : damaged) warn(world, "passing over a damaged checkpoint: " + reason);
    return checkpoint;
  }
  if (damaged.empty()) return nullptr;
  std::string message = "every checkpoint here is damaged:";
  for (auto const& reason : damaged) message += "\n  " + reason;
  throw InputError({folder},
                   message + "\nRestore one from a copy, or start over in another output.dir.");
}

void save_checkpoint(Engine const& engine, fs::path const& run_dir, Progress const& progress,
                     FileSet const& files) {
  auto const& world = engine.world();
  std::optional<PendingCheckpoint> pending;
  world.together([&] {
    if (world.rank() == 0) pending.emplace(run_dir, progress.step);
  });
  fs::path const folder = world.broadcast(pending ? pending->folder().string() : std::string());

  std::string listing;
  world.together([&] { listing = write_shard(engine, folder / shard_name(world.rank())); });
  auto const listings = world.gather(listing);
  world.together([&] {
    if (!pending) return;
    Manifest manifest{.progress = progress};
    for (int rank = 0; rank < world.size(); ++rank) {
      if (!listings[rank].empty()) list_shard(shard_name(rank), listings[rank], manifest);
    }
    pending->commit(std::move(manifest), files);
  });
}

std::string weights_mismatch(Graph const& graph, Checkpoint const& checkpoint) {
  std::set<std::string> names;
  for (auto const& parameter : graph.parameters) {
    auto const& tensor = graph.tensors[parameter.tensor];
    auto const saved = checkpoint.shape(tensor.name);
    if (!saved) return "it has no " + tensor.name;
    if (*saved != tensor.type.shape) {
      return fmt::format("its {} is {}, not {}", tensor.name, to_string(*saved),
                         to_string(tensor.type.shape));
    }
    names.insert(tensor.name);
  }
  for (auto const& saved : checkpoint.manifest().tensors) {
    if (saved.first.find(':') == std::string::npos && !names.contains(saved.first)) {
      return "the model no longer has " + saved.first;
    }
  }
  return {};
}

std::string state_mismatch(Engine const& engine, Checkpoint const& checkpoint) {
  auto mismatch = weights_mismatch(engine.graph(), checkpoint);
  for (auto const& piece : engine.program().state) {
    auto const name = name_of(engine, piece);
    if (mismatch.empty() && checkpoint.shape(name) != piece.whole) {
      mismatch = "it lacks the optimizer state " + name;
    }
  }
  return first_complaint(engine.world(), mismatch);
}

void load_state(Engine& engine, Checkpoint const& checkpoint) {
  engine.world().together([&] {
    for (auto const& piece : engine.program().state) {
      auto const name = name_of(engine, piece);
      if (piece.count > 0 && checkpoint.manifest().tensors.at(name).dtype == piece.dtype) {
        engine.fill_raw(piece, [&](std::int64_t global, std::span<std::byte> to) {
          checkpoint.read_raw(name, global, to);
        });
      } else {
        engine.fill(piece, [&](std::int64_t global, std::span<float> to) {
          checkpoint.read(name, global, to);
        });
      }
    }
  });
}

}  // namespace keel
