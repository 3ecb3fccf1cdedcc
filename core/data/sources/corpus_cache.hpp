#pragma once

#include <functional>
#include <optional>
#include <span>
#include <string>

#include "data/files/data_files.hpp"
#include "data/lengths.hpp"
#include "data/sources/blob.hpp"

namespace keel {

/// What one pass over some files leaves: their checked contents as 32-bit words.
struct Corpus {
  Blob words;
  Blob starts;  // where each row or document starts, and where the last ends, as 64-bit numbers
  struct Facts {
    std::uint64_t digest = 0;
    std::uint64_t borders_digest = 0;  // of a stream's `starts`
    RowFacts rows;
    std::int64_t longest_row = 0;  // its index
  } facts;
};

struct CorpusRecipe {
  Paths sources;
  std::string settings;  // all else that the result depends on
  /// Sources of at most this many bytes are read anew each time, if the result fits in memory.
  std::int64_t small_bytes = std::int64_t{2} << 20;
  /// May be called a second time, with an empty corpus, if the first is broken off.
  std::function<void(Corpus&)> build;
  /// Building leaves only facts, and costs no more than hashing the sources would.
  bool only_checks = false;
};

/// Finds the corpus in the cache, or builds it there while other processes wait.
Corpus obtain_corpus(std::filesystem::path const& cache, CorpusRecipe const& recipe);

/// Only if the cache has it for these very files.
std::optional<Corpus> find_corpus(std::filesystem::path const& cache, CorpusRecipe const& recipe);

}  // namespace keel
