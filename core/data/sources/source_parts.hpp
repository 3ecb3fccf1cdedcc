#pragma once

#include <keel/model_inputs.hpp>
#include <string>
#include <vector>

#include "data/files/data_files.hpp"
#include "spec/spec.hpp"

namespace keel {

/// All of data.train or data.valid, or one part of a mix.
struct SourcePart {
  std::string key;  // as in "data.train.2"
  Value named;      // a path, a glob, a list of them, or a map
  Paths files = {};
  double weight = 1;
  std::string name = {};  // of a validation set
  std::int64_t number = 0;
};

struct SourceParts {
  std::vector<SourcePart> train;
  std::vector<SourcePart> valid;  // none for a fraction
  std::vector<std::string> notes;
};

/// Finds the files, and leaves those of data.valid out of data.train, under whatever name it has
/// them. Only a spec whose data.valid repeats every name of data.train has asked for both.
SourceParts find_parts(DataSpec const& data);

/// Refuses an entry of data.columns that is no field, or that none of the files has.
void check_data_columns(DataSpec const& data, SourceParts const& parts, ModelInputs const& inputs);

/// The paths and globs in a value of data.train, as written.
std::vector<std::string> paths_in(Value const& named);

}  // namespace keel
