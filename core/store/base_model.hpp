#pragma once

#include <filesystem>
#include <keel/tensor.hpp>
#include <keel/value.hpp>
#include <optional>
#include <vector>

namespace keel {

class Checkpoint;

/// The Hugging Face folder that a model began as, however many runs ago.
struct BaseModel {
  std::filesystem::path folder;  // empty if there was none
  DType dtype = DType::f32;      // of most of its weights
  bool is_direct = false;        // no other run is known to lie between
};

/// For model.json.
Value base_record(BaseModel const& base);
BaseModel base_of(Checkpoint const& checkpoint);

/// The folders, of runs or of Hugging Face's kind, that a run may have started from and that are
/// there now. The likeliest comes first.
std::vector<std::filesystem::path> first_weights_places(Checkpoint const& checkpoint);

}  // namespace keel
