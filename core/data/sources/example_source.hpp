#pragma once

#include <keel/model_inputs.hpp>
#include <memory>

#include "data/data_options.hpp"
#include "data/files/data_files.hpp"
#include "data/lengths.hpp"
#include "data/tokenizer/tokenizer.hpp"
#include "spec/spec.hpp"

namespace keel {

/// What a dataset takes of a source.
struct Selection {
  enum class Purpose { train, held_out, valid };
  Purpose purpose = Purpose::train;
  double fraction = 0;                     // that is held out
  std::optional<std::uint64_t> seed = {};  // of that sample; without one, it is the end
};

/// What data.train keeps of each of its sources.
Selection training_selection(DataSpec const& data, std::uint64_t seed);

/// Examples in file order. Their items are the tokens of a stream that is cut into windows, or else
/// the examples themselves.
class Examples {
 public:
  virtual ~Examples() = default;

  virtual std::int64_t items() const = 0;
  virtual bool counts_tokens() const { return false; }
  /// The items from one example's start to the next one's.
  virtual std::int64_t stride() const { return 1; }
  /// How many examples so many items would give at that stride.
  virtual std::int64_t examples_in(std::int64_t items, std::int64_t /*stride*/) const {
    return items;
  }
  std::int64_t size() const { return examples_in(items(), stride()); }
  virtual Example starting_at(std::int64_t item) const = 0;
  /// Ends a message that there is not one example.
  virtual std::string shortage() const { return "no examples"; }

  /// With `items`, this tells apart all that gives other examples at one data.seq_len.
  std::uint64_t digest = 0;
};

/// The checked contents of data.train, of data.valid or of one part of a mix.
class ExampleSource : public std::enable_shared_from_this<ExampleSource> {
 public:
  virtual ~ExampleSource() = default;

  virtual std::shared_ptr<Examples const> select(Selection const& selection) const = 0;
  /// For the user; empty if it has no tokens.
  virtual std::string lengths() const = 0;
  /// 0 for a stream.
  virtual std::int64_t count() const = 0;
  /// Where the row of `facts.longest` is. It may read the files again.
  virtual Position longest_row() const { return {}; }

  std::uint64_t digest = 0;  // of its contents alone
  RowFacts facts;
  std::string left_out;        // as RowTally says it
  bool has_documents = false;  // some example may have more than one
  /// Of a stream that gives each document examples of its own: the length that cuts none.
  std::int64_t longest_document = 0;
};

/// A source whose rows are one example each.
class WholeExamples : public ExampleSource {
 public:
  virtual Example example(std::int64_t index) const = 0;

  std::shared_ptr<Examples const> select(Selection const& selection) const override;
  std::string lengths() const override;
};

struct SourceContext {
  DataSpec const& data;
  Tokenizer const& tokenizer;
  ModelInputs const& inputs;
  DataOptions const& options;
};

/// `named` is a value of the spec, and `files` are those that it names, unless it is a map. `seed`
/// is for random examples.
std::shared_ptr<ExampleSource const> open_source(Value const& named, Paths const& files,
                                                 SourceContext const& context, std::uint64_t seed);

/// Whether these files are a language model's stream with {"text"} rows in it.
bool are_text_rows(Paths const& files, DataSpec const& data, ModelInputs const& inputs);

/// The same inputs, for sequences too long for any row to be cut.
ModelInputs without_length_limit(ModelInputs inputs);

}  // namespace keel
