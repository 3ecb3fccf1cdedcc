#pragma once

#include "data/files/array_file.hpp"
#include "data/files/data_files.hpp"
#include "data/sources/example_source.hpp"

// The kinds of source that read files, and what they share.
namespace keel {

std::shared_ptr<ExampleSource> open_stream(Paths const& files, SourceContext const& context);
std::shared_ptr<ExampleSource> open_row_examples(Paths const& files, SourceContext const& context);
std::shared_ptr<ExampleSource> open_array_examples(Value const& files,
                                                   SourceContext const& context);

/// The digest of one thing after another.
std::uint64_t combined(std::uint64_t digest, std::uint64_t next);
/// Stands for the tokenizer, and for how the spec has rows read, in a key of the cache.
std::string settings_of(SourceContext const& context);

/// Checks every value, and returns their digest. For a large file the cache remembers it.
std::uint64_t check_array(Array const& array, ModelInput const& input, DataSpec const& data);
void append_words(Array const& array, std::int64_t first, std::int64_t count,
                  ModelInput const& input, Words& words);

}  // namespace keel
