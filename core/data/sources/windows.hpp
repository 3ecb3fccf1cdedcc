#pragma once

#include "data/sources/token_stream.hpp"

// The ways in which a stream becomes examples.
namespace keel {

/// What a language model makes of a run of ids.
struct WindowFormat {
  ModelInputs inputs;
  Tokenizer tokenizer;

  bool causal() const { return inputs.is_causal(); }
  /// A causal window shares its last token with the next.
  std::int64_t overlap() const { return causal() ? 1 : 0; }
  /// A masked one leaves room for [CLS] and [SEP].
  std::int64_t stride() const;
};

/// The part of a stream that a dataset has: the documents that it `takes`, as far as they lie in
/// [begin, end).
struct StreamPart {
  std::shared_ptr<TokenStream const> stream;
  std::int64_t begin = 0;
  std::int64_t end = 0;
  std::function<bool(std::int64_t document)> takes = {};  // all, if empty
  std::string settings = {};                              // stand for `takes` in a key of the cache
};

struct JoinedOptions {
  bool keeps_documents_apart = false;
  bool keeps_tail = false;  // as a last window that is shorter
};

/// The part's documents end to end, cut into windows.
std::shared_ptr<Examples> joined_windows(StreamPart const& part,
                                         std::shared_ptr<WindowFormat const> format,
                                         JoinedOptions options, std::filesystem::path const& cache);

/// Each document is an example, or as many as its length takes.
std::shared_ptr<Examples> document_windows(StreamPart const& part,
                                           std::shared_ptr<WindowFormat const> format,
                                           std::filesystem::path const& cache);

}  // namespace keel
