#pragma once

#include <string>

#include "data/dataset.hpp"

namespace keel {

/// Throws an InputError unless a label counts in one of the first so many examples. `named` is the
/// value of `key` in the spec.
void require_labels(Dataset const& data, std::int64_t examples, ModelInputs const& inputs,
                    char const* key, Value const& named);

/// A warning if a classifier's held-out examples have the classes in other shares than chance
/// explains, as when a file is sorted by label. Else empty.
std::string compare_classes(Dataset const& train, Dataset const& valid, ModelInputs const& inputs,
                            std::vector<std::string> const& names);

}  // namespace keel
