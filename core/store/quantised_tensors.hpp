#pragma once

#include <functional>
#include <keel/value.hpp>

#include "store/safetensors.hpp"

// The ways in which Hugging Face folders hold a tensor in few bits.
namespace keel {

/// The file of each stored tensor.
using TensorHomes = std::map<std::string, SafetensorsReader const*>;

struct QuantisedTensor {
  Shape shape;
  std::vector<std::string> parts;  // the stored tensors that make it up, its codes first
  /// As TensorSource::read. The files must still be open.
  std::function<void(std::int64_t first, std::span<float> to)> read;
  bool has_rows_of_outputs = false;     // even in a family that stores its matrices transposed
  Encoding encoding = Encoding::plain;  // the one that holds its values exactly, if there is one
};

/// Refuses, by its name, a config.json's way of quantising that Keel cannot read.
void check_quantisation(Value const& config);

/// Under the names that they would have unquantised. One whose parts are missing or disagree is an
/// InputError.
std::map<std::string, QuantisedTensor> find_quantised(TensorHomes const& homes,
                                                      Value const& config);

}  // namespace keel
