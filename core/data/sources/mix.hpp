#pragma once

#include <memory>

#include "data/files/data_files.hpp"

namespace keel {

class Dataset;

/// Whether data.train or data.valid is a list of {path, weight}.
bool is_mix(Value const& named);

/// The files of a path, a glob, a list or a mix. None for anything else.
Paths files_named_by(Value const& named);

/// Takes turns between the parts, so that any stretch of examples holds each in its share, give or
/// take a few. A part wraps round by itself. An epoch has as many examples as all parts together.
std::unique_ptr<Dataset> mix_datasets(std::vector<std::unique_ptr<Dataset>> parts,
                                      std::vector<double> const& weights);

/// One part after the other.
std::unique_ptr<Dataset> join_datasets(std::vector<std::unique_ptr<Dataset>> parts);

}  // namespace keel
