#pragma once

#include <keel/graph.hpp>
#include <keel/model_inputs.hpp>
#include <memory>
#include <optional>
#include <span>
#include <string>
#include <vector>

#include "data/data_options.hpp"
#include "data/data_position.hpp"
#include "data/tokenizer/tokenizer.hpp"
#include "spec/spec.hpp"

namespace keel {

class ReferenceTable;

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

  /// The same example unpadded, with its labels aligned as in Hugging Face.
  virtual Example example(std::int64_t position) const = 0;

  /// The lengths of its documents, which lie end to end before the padding that `fill` adds. There
  /// is one, unless the row came packed.
  virtual std::vector<std::int64_t> documents(std::int64_t position) const = 0;
};

/// For each source that a job has, which of an earlier DataOrigin's it is, if any.
using SourceMatches = std::vector<std::optional<std::size_t>>;

class TrainingSet : public Dataset {
 public:
  virtual DataOrigin const& origin() const = 0;

  /// Takes each source up where it stood once a run from `earlier` had drawn `drawn` examples.
  /// Returns the position to go on from, which is `drawn` unless the sources or their windows have
  /// changed. No position before it may be asked for. Call it at most once.
  virtual std::int64_t carry_on(DataOrigin const& earlier, std::int64_t drawn,
                                SourceMatches const& matches) = 0;
};

struct NamedDataset {
  std::string name;
  std::shared_ptr<Dataset const> data;
};

struct Datasets {
  std::unique_ptr<TrainingSet> train;
  std::unique_ptr<Dataset> valid;  // in file order; null without data.valid
  /// Each example of `train` once, whatever the weights of a mix.
  std::unique_ptr<Dataset> train_in_order = {};
  /// Fills the input of that role. It starts empty.
  std::shared_ptr<ReferenceTable> reference = {};
  /// The parts of data.valid that have names. If any has, `valid` is all parts end to end.
  std::vector<NamedDataset> named_valid = {};
  /// Changes with the training examples, but not with where their files lie.
  std::string fingerprint;
  std::string valid_fingerprint = {};  // likewise; empty without data.valid
  /// For the user, such as how many rows were truncated. The same on every rank.
  std::vector<std::string> notes;
  std::vector<std::string> warnings = {};
  std::vector<std::string> lengths = {};  // a line for each source that has tokens
  std::int64_t longest_row = 0;           // of data.train, before truncation; 0 if not known
  bool has_conversations = false;
  bool has_pairs = false;      // some row of data.train has a "text_pair"
  bool has_documents = false;  // some example has more than one
};

/// Whether data.train names rows, whose lengths may differ. Goes by the names alone.
bool has_ragged_examples(DataSpec const& data);

/// Whether a language model gets {"text"} rows. Reads the first row of each part, and says no for
/// data that cannot be read.
bool has_text_rows(DataSpec const& data, ModelInputs const& inputs);

/// Reads and checks all data. Every rank calls it: a file lock lets one of them tokenize a large
/// corpus into the cache while the others wait.
Datasets open_datasets(DataSpec const& data, Tokenizer const& tokenizer, Graph const& graph,
                       std::uint64_t seed, DataOptions const& options = {});

}  // namespace keel
