#pragma once

#include "data/files/array_file.hpp"
#include "data/files/data_files.hpp"
#include "data/sources/example_source.hpp"

// The kinds of source that read files, and what they share.
namespace keel {

std::unique_ptr<ExampleSource> open_stream(Paths const& files, SourceContext const& context);
std::unique_ptr<ExampleSource> open_json_examples(Paths const& files, SourceContext const& context);
std::unique_ptr<ExampleSource> open_array_examples(Value const& files,
                                                   SourceContext const& context);

/// The digest of one thing after another.
std::uint64_t combined(std::uint64_t digest, std::uint64_t next);
/// Stands for a tokenizer in a key of the cache.
std::string settings_of(Tokenizer const& tokenizer);

/// Checks every value, and returns their digest. For a large file the cache remembers it.
std::uint64_t check_array(Array const& array, ModelInput const& input, DataSpec const& data);
void append_words(Array const& array, std::int64_t first, std::int64_t count,
                  ModelInput const& input, Words& words);

}  // namespace keel
