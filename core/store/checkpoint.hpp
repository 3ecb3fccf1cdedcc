#pragma once

#include <filesystem>
#include <list>
#include <memory>
#include <string>
#include <vector>

#include "store/checkpoint_manifest.hpp"
#include "store/claim.hpp"
#include "store/safetensors.hpp"

namespace keel {

/// The small files that say what a checkpoint is of. The tokenizer's lie beside them.
namespace checkpoint_files {
constexpr char const* spec = "spec.json";              // the resolved spec
constexpr char const* model = "model.json";            // its file, parameters and transforms
constexpr char const* experiment = "experiment.json";  // what must not change on a resume
constexpr char const* log_line = "step.json";  // its line of the log, if that was yet to come
}  // namespace checkpoint_files

/// Reads a checkpoint's tensors as wholes, whatever layout wrote them. One thread at a time.
class Checkpoint : public TensorSource {
 public:
  /// Reads the manifest alone. Throws an InputError if that is damaged. While one that is `claimed`
  /// lives, no job prunes the folder.
  explicit Checkpoint(std::filesystem::path folder, bool claimed = false);

  std::filesystem::path const& folder() const { return folder_; }
  Manifest const& manifest() const { return manifest_; }

  /// Checks the size and checksum of every `shares`-th file, from number `share` on, so that ranks
  /// can divide the work. Throws an InputError that names the first damaged one that `mend` fails
  /// on.
  using Mend = bool (*)(Checkpoint const& checkpoint, std::string const& file);
  void verify(int share = 0, int shares = 1, Mend mend = nullptr) const;

  bool has_file(std::string const& name) const { return manifest_.files.contains(name); }
  /// The contents of one of its small files, checked.
  std::string file(std::string const& name) const;
  /// The same for one of checkpoint_files, parsed.
  Value record(std::string const& name) const;

  std::optional<Shape> shape(std::string const& name) const override;
  void read(std::string const& name, std::int64_t first, std::span<float> to) const override;
  /// The same in the tensor's own format, from the start of a block.
  void read_raw(std::string const& name, std::int64_t first, std::span<std::byte> to) const;

 private:
  SavedTensor const& tensor(std::string const& name) const;
  /// Fills what `stored`, which does not repeat, has of `to`. Returns how many elements that is.
  std::int64_t read_overlap(SavedTensor const& saved, StoredShard const& stored, std::int64_t first,
                            std::span<std::byte> to) const;
  void read_stored(SavedTensor const& tensor, StoredShard const& shard, std::int64_t first,
                   std::span<std::byte> to) const;

  std::filesystem::path folder_;
  std::unique_ptr<Claim> claim_;
  Manifest manifest_;
  mutable std::list<SafetensorsReader> open_files_;  // the latest used first
};

}  // namespace keel
