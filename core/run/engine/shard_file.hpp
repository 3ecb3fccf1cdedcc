#pragma once

#include <filesystem>
#include <span>
#include <string>
#include <vector>

#include "run/engine/engine.hpp"
#include "store/checkpoint_manifest.hpp"
#include "store/safetensors.hpp"

namespace keel {

/// What a checkpoint calls each of Program::state. The weights to evaluate get the parameter's own
/// name, so that no reader has to know the optimizer; those that it trains then take the slot's.
std::vector<std::string> saved_names(Engine const& engine);

struct WrittenFile {
  SavedFile saved;
  std::uint64_t weights_hash = 0;  // its part of Manifest::weights_hash
};

/// One rank's file of a checkpoint: the shards that it owns, either the frozen ones or the others.
class ShardFile {
 public:
  enum class Kind { trained, frozen };
  ShardFile(Engine const& engine, Kind kind);

  std::string const& name() const { return name_; }
  bool empty() const { return shards_.empty(); }
  std::int64_t bytes() const { return std::ssize(header_) + data_bytes_; }
  /// Adds its shards.
  void list(SavedTensors& tensors) const;

  /// These three read the engine, and so are for use between steps.
  WrittenFile write(std::filesystem::path const& folder) const;
  /// What `write` would return.
  WrittenFile summary() const;
  void copy_to(std::span<std::byte> snapshot) const;

  /// Any thread may call this one.
  WrittenFile write(std::filesystem::path const& folder, std::span<std::byte const> snapshot) const;

 private:
  struct Named {
    std::string name;
    Shard const* shard = nullptr;
  };
  using Sink = std::function<void(std::span<std::byte const>)>;

  /// Hands over the data a chunk at a time: the snapshot's, or without one the engine's.
  WrittenFile stream(std::span<std::byte const> snapshot, Sink const& sink) const;

  Engine const& engine_;
  std::string name_;
  std::vector<Named> shards_;
  std::vector<TensorEntry> entries_;  // one for each of them
  std::string header_;
  std::int64_t data_bytes_ = 0;
};

}  // namespace keel
