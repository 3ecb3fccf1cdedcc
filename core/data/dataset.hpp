#pragma once

#include <memory>
#include <span>
#include <string>
#include <vector>

#include "data/tokenizer/tokenizer.hpp"
#include "graph/graph.hpp"
#include "spec/spec.hpp"

namespace keel {

/// The tokenizer that data.tokenizer names; else the one in `model_folder` (a checkpoint or a
/// Hugging Face folder, or empty); else bytes. Only `chars` reads the data.
Tokenizer choose_tokenizer(DataSpec const& data, std::filesystem::path const& model_folder);

/// For each of Graph::inputs, where to write one example: int32 or fp32 elements, in the input's
/// shape without its batch dimension. A null pointer skips that input.
using Rows = std::span<void* const>;

/// An endless sequence of examples that visits each once an epoch.
class Dataset {
 public:
  virtual ~Dataset() = default;

  /// Examples in an epoch; at least one.
  virtual std::int64_t size() const = 0;

  /// Writes the example at a global position, which may lie in any epoch, and returns its tokens
  /// without padding (1 if it is no sequence). A causal model's labels come shifted.
  virtual std::int64_t fill(std::int64_t position, Rows rows) const = 0;
};

struct Datasets {
  std::unique_ptr<Dataset> train;
  std::unique_ptr<Dataset> valid;  // in file order; null without data.valid
  /// Changes with the training examples, but not with where their files lie.
  std::string fingerprint;
  /// For the user, such as how many rows were truncated. The same on every rank.
  std::vector<std::string> notes;
};

/// Reads and checks all data. Every rank calls it: a file lock lets one of them tokenize a large
/// corpus into the cache while the others wait.
Datasets open_datasets(DataSpec const& data, Tokenizer const& tokenizer, Graph const& graph,
                       std::uint64_t seed);

}  // namespace keel
