#include "store/export_folder.hpp"

#include <fmt/core.h>

#include <algorithm>
#include <cmath>
#include <keel/error.hpp>
#include <random>
#include <vector>

#include "base/file.hpp"
#include "store/elements.hpp"

namespace keel {
namespace {

namespace fs = std::filesystem;

constexpr char const* draft_suffix = ".partial-";
constexpr char const* claim_name = ".exporting";
constexpr std::size_t draft_digits = 8;

/// Drafts whose export is still running stay.
void remove_drafts(fs::path const& folder, std::string const& prefix) {
  std::error_code ignored;
  for (auto const& entry : fs::directory_iterator(folder, ignored)) {
    auto const name = entry.path().filename().string();
    bool const is_draft =
        name.starts_with(prefix) && name.size() == prefix.size() + draft_digits &&
        name.find_first_not_of("0123456789abcdef", prefix.size()) == std::string::npos;
    if (is_draft && !Claim(entry.path() / claim_name, Claim::Kind::to_remove).refused()) {
      fs::remove_all(entry, ignored);
    }
  }
}

/// The root of a new file system has a lost+found.
bool is_empty_folder(fs::path const& path) {
  return fs::is_directory(path) &&
         std::all_of(fs::directory_iterator(path), fs::directory_iterator(),
                     [](auto const& entry) { return entry.path().filename() == "lost+found"; });
}

}  // namespace

ExportFolder::ExportFolder(fs::path const& out) : target_(fs::weakly_canonical(fs::absolute(out))) {
  if (!target_.has_filename()) target_ = target_.parent_path();
  remove_drafts(target_.parent_path(), target_.filename().string() + draft_suffix);
  remove_drafts(target_, draft_suffix);
  bool const is_there = fs::exists(target_);
  if (is_there && !is_empty_folder(target_)) {
    throw InputError({out},
                     "is there already and not an empty folder. Remove it, or name another.");
  }
  // A folder that is there may be a mount point, which nothing can be renamed to.
  draft_ = is_there ? target_ / "" : target_;
  draft_ += fmt::format("{}{:0{}x}", draft_suffix, std::random_device()(), draft_digits);
  try {
    fs::create_directories(draft_);
    File::create(draft_ / claim_name);
  } catch (std::system_error const& error) {
    throw InputError({out}, fmt::format("cannot be written ({}).", error.code().message()));
  }
  claim_.emplace(draft_ / claim_name, Claim::Kind::to_read);
}

ExportFolder::~ExportFolder() {
  claim_.reset();
  std::error_code ignored;
  fs::remove_all(draft_, ignored);
}

void ExportFolder::commit() {
  if (draft_.parent_path() != target_) {
    fs::rename(draft_, target_);
    claim_.reset();
    fs::remove(target_ / claim_name);
    return;
  }
  std::vector<fs::path> names;
  for (auto const& entry : fs::directory_iterator(draft_)) names.push_back(entry.path().filename());
  std::erase(names, claim_name);
  // Readers know a model by its config, so that comes last.
  std::partition(names.begin(), names.end(), [](fs::path const& name) {
    return name != "config.json" && name != "adapter_config.json";
  });
  for (auto const& name : names) fs::rename(draft_ / name, target_ / name);
}

void require_finite(std::string const& tensor, std::span<float const> values, DType dtype) {
  float largest = 0;
  for (float const value : values) {
    if (!std::isfinite(value)) {
      throw InputError(
          fmt::format("{} holds {}: the run has diverged. Export one of its earlier checkpoints.",
                      tensor, value));
    }
    largest = std::max(largest, std::abs(value));
  }
  float stored = largest;
  round_to(dtype, std::span(&stored, 1));
  if (std::isfinite(stored)) return;
  throw InputError(fmt::format(
      "{} holds a weight of size {:g}, which is not finite in {}. Use --dtype fp32 or, if the run "
      "has diverged, one of its earlier checkpoints.",
      tensor, largest, to_string(dtype)));
}

}  // namespace keel
