#pragma once

#include <functional>
#include <keel/data_row.hpp>
#include <keel/model_inputs.hpp>

#include "data/files/data_files.hpp"

namespace keel {

/// The rows of the files that `keel predict` labels: all of them, empty ones too.
class RowsToLabel {
 public:
  /// Refuses a file that lacks a column that the model needs: one of `columns`, which are as in
  /// data.columns, or the second text of a pair.
  RowsToLabel(Paths files, Value columns, bool needs_pairs, ModelInputs const& inputs);

  void for_each(std::function<void(DataRow const&)> const& visit) const;
  std::int64_t size() const { return size_; }
  /// Of all files, in the order in which they first appear.
  std::vector<std::string> const& columns() const { return file_columns_; }

 private:
  void for_each_in(std::filesystem::path const& file,
                   std::function<void(DataRow const&)> const& visit) const;
  void survey(std::filesystem::path const& file, bool needs_pairs, ModelInputs const& inputs);

  Paths files_;
  Value columns_;
  std::int64_t size_ = 0;
  std::vector<std::string> file_columns_;
};

/// What predicting has to know of a run's rows, beyond its spec.
struct RowsRecord {
  static constexpr char const* file = "rows.json";  // in a checkpoint

  bool has_pairs = false;
  bool asks_to_cut = false;  // the user stated data.seq_len

  /// `data` is that section of the folder's spec, or null. A checkpoint that lacks the file is
  /// judged by its data, if that is still there.
  static RowsRecord of(std::filesystem::path const& folder, Value const& data);
  std::string json() const;
};

}  // namespace keel
