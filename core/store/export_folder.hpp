#pragma once

#include <filesystem>
#include <keel/tensor.hpp>
#include <optional>
#include <span>
#include <string>

#include "store/claim.hpp"

namespace keel {

/// The folder that an export goes to. Files are written out of sight, and removed unless they are
/// committed. What a killed export has left there is cleared away.
class ExportFolder {
 public:
  /// Throws an InputError unless `out` is new or an empty folder.
  explicit ExportFolder(std::filesystem::path const& out);
  ~ExportFolder();
  ExportFolder(ExportFolder const&) = delete;
  ExportFolder& operator=(ExportFolder const&) = delete;

  /// Where to write.
  std::filesystem::path const& path() const { return draft_; }
  void commit();

 private:
  std::filesystem::path target_;
  std::filesystem::path draft_;
  std::optional<Claim> claim_;
};

/// Throws an InputError unless all of these values of a tensor are finite when stored as `dtype`.
void require_finite(std::string const& tensor, std::span<float const> values, DType dtype);

}  // namespace keel
