#pragma once

#include <functional>
#include <span>
#include <string>

#include "data/files/blob.hpp"
#include "data/files/data_files.hpp"
#include "data/lengths.hpp"

namespace keel {

/// What one pass over some files leaves: their checked contents as 32-bit words.
struct Corpus {
  Blob words;
  Blob starts;  // for rows: the word at which each starts, and the end, as 64-bit numbers
  struct Facts {
    std::uint64_t digest = 0;
    RowFacts rows;
  } facts;
};

struct CorpusRecipe {
  Paths sources;
  std::string settings;  // all else that the result depends on
  /// Sources of at most this many bytes are read anew each time, and the result stays in memory.
  std::int64_t small_bytes = std::int64_t{2} << 20;
  std::function<void(Corpus&)> build;
};

/// Finds the corpus in the cache, or builds it there while other processes wait.
Corpus obtain_corpus(std::filesystem::path const& cache, CorpusRecipe const& recipe);

}  // namespace keel
