#pragma once

#include <filesystem>
#include <keel/value.hpp>

#include "data/dataset.hpp"

// A run's position in its data, from one job to the next.
namespace keel {

/// JSON, for a checkpoint.
std::string origin_record(DataOrigin const& origin);

/// What a checkpoint has of its data.
struct StoredData {
  Value record;             // parsed from origin_record; null if the checkpoint has none
  Value spec;               // resolved
  std::string fingerprint;  // of Datasets
};

/// The sources of a stored run, beside those that a job has now.
class SourceComparison {
 public:
  SourceComparison(StoredData const& stored, DataOrigin const& now, ModelInputs const& inputs,
                   std::filesystem::path const& run_dir);

  DataOrigin const& earlier() const { return earlier_; }
  /// A source is the same if it has the same contents, or else if it lies in the same place.
  SourceMatches const& matches() const { return matches_; }
  /// The first few differences, each on a new line.
  std::string const& differences() const { return differences_; }

 private:
  DataOrigin earlier_;
  SourceMatches matches_;
  std::string differences_;
};

}  // namespace keel
