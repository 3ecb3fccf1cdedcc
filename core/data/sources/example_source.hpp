#pragma once

#include <memory>

#include "data/data_options.hpp"
#include "data/lengths.hpp"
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
  /// For the user; empty if it has no tokens.
  virtual std::string lengths() const {
    return facts.tokens > 0 ? describe_lengths(facts, items()) : "";
  }

  std::uint64_t digest = 0;
  RowFacts facts;
  bool has_documents = false;  // some example may have more than one
};

struct SourceContext {
  DataSpec const& data;
  Tokenizer const& tokenizer;
  ModelInputs const& inputs;
  DataOptions const& options;
};

/// Opens what data.train, data.valid or one part of a mix names. `seed` is for random examples.
std::unique_ptr<ExampleSource> open_source(Value const& named, SourceContext const& context,
                                           std::uint64_t seed);

}  // namespace keel
