#pragma once

#include <memory>

#include "data/model_inputs.hpp"
#include "data/tokenizer/tokenizer.hpp"
#include "spec/spec.hpp"

namespace keel {

/// Items [begin, end) of a source.
struct ItemRange {
  std::int64_t begin = 0;
  std::int64_t end = 0;

  std::int64_t size() const { return end - begin; }
};

/// Checked data in file order. Its items are the tokens of a stream, or else whole examples.
class ExampleSource {
 public:
  virtual ~ExampleSource() = default;

  virtual std::int64_t items() const = 0;
  virtual std::int64_t examples_in(ItemRange range) const { return range.size(); }
  /// Ends a message about a range with no example in it.
  virtual std::string shortage(ItemRange) const { return "no examples"; }
  virtual Example example(ItemRange range, std::int64_t index) const = 0;

  std::uint64_t digest = 0;
  std::int64_t truncated_rows = 0;
  std::int64_t rows_without_labels = 0;
};

struct SourceContext {
  DataSpec const& data;
  Tokenizer const& tokenizer;
  ModelInputs const& inputs;
};

/// Opens what data.train or data.valid names. `seed` is for random examples.
std::unique_ptr<ExampleSource> open_source(Value const& named, SourceContext const& context,
                                           std::uint64_t seed);

}  // namespace keel
