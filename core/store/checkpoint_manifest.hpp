#pragma once

#include <cstdint>
#include <keel/error.hpp>
#include <keel/launch.hpp>
#include <map>
#include <optional>
#include <string>
#include <string_view>
#include <vector>

#include "store/stored_shard.hpp"

namespace keel {

/// Version 2 has shards that repeat, and 3 encoded tensors. A manifest has the lowest that it
/// needs.
constexpr int checkpoint_format_version = 3;
constexpr char const* manifest_name = "manifest.json";
constexpr std::int64_t largest_manifest = std::int64_t{256} << 20;
constexpr std::int64_t largest_small_file = std::int64_t{256} << 20;

struct SavedTensor {
  Format format;
  Shape shape;
  std::vector<StoredShard> shards;

  bool operator==(SavedTensor const&) const = default;
};

/// A weight has its parameter's name, and optimizer state "<parameter>:<optimizer>.<slot>".
using SavedTensors = std::map<std::string, SavedTensor>;

struct SavedFile {
  std::int64_t bytes = 0;
  std::uint64_t checksum = 0;  // XXH3, 64 bits

  bool operator==(SavedFile const&) const = default;
};

/// How far a run has come.
struct Progress {
  std::int64_t step = 0;
  std::int64_t data_position = 0;  // examples drawn
  std::int64_t updates = 0;        // this and the next two as in StepState
  std::int64_t steps_since_rescale = 0;
  float loss_scale = 1;
  std::int64_t skipped_in_a_row = 0;
  /// The last step whose weights then gave an ordinary loss and a finite gradient.
  std::int64_t healthy_step = 0;
  /// The running mean of such losses, and the lowest that it has been. Both 0 before the first.
  double mean_loss = 0;
  double lowest_mean_loss = 0;
  double loss_spread = 0;  // their usual distance from that mean

  bool operator==(Progress const&) const = default;
};

/// What a checkpoint's folder holds.
struct Manifest {
  Progress progress;
  std::map<std::string, SavedFile> files;
  SavedTensors tensors;
  std::optional<std::uint64_t> weights_hash = {};  // see weights_hash.hpp; older ones have none

  bool operator==(Manifest const&) const = default;
};

/// A checkpoint that may well be sound, but that this process cannot read: for want of permission,
/// or since a later release wrote it. Unlike a damaged one, it is never passed over.
class Unreadable : public InputError {
 public:
  using InputError::InputError;
};

class NewerFormat : public Unreadable {
 public:
  using Unreadable::Unreadable;
};

/// For ranks to pool what they write: `add_shards` takes the text of `to_json`, and joins shards.
std::string to_json(SavedTensors const& tensors);
void add_shards(SavedTensors& tensors, std::string_view json);

std::string to_json(Manifest const& manifest);
/// Throws an InputError that names `origin` unless every shard lies inside its tensor, in a listed
/// file of the folder itself, and each tensor's shards add up to its size.
Manifest parse_manifest(std::string_view json, std::string const& origin);

/// Puts a line before a JSON object's entries that holds the checksum of all later lines.
std::string seal(std::string const& json);
/// Throws an InputError unless that line is there and right.
void check_seal(std::string_view text, std::string const& origin);

/// The name under which a checkpoint keeps a parameter's weight, or one of its slots.
inline std::string saved_name(std::string const& parameter, std::string const& slot) {
  return slot.empty() ? parameter : parameter + ":" + slot;
}

/// The names of the weights among its tensors.
std::vector<std::string> saved_parameters(Manifest const& manifest);

}  // namespace keel
