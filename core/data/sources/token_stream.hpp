#pragma once

#include "data/files/array_file.hpp"
#include "data/sources/example_source.hpp"
#include "data/sources/text_stream.hpp"

namespace keel {

struct Corpus;

/// The ids of text and token files, end to end, and the documents that the files say they are.
class TokenStream {
 public:
  /// Without `finds_documents`, a token file is one document whatever its index says.
  TokenStream(Paths const& files, SourceContext const& context, TextLayout const& layout,
              bool finds_documents);

  std::int64_t tokens() const { return parts_.back().end_token; }
  void append_ids(std::int64_t begin, std::int64_t end, Words& ids) const;
  /// Of the ids, wherever their documents end.
  std::uint64_t digest() const { return digest_; }
  /// Stands for the ids and their documents in a key of the cache.
  std::string const& settings() const { return settings_; }

  /// None is empty.
  std::int64_t documents() const { return parts_.back().end_document; }
  std::int64_t longest_document() const { return longest_document_; }
  /// Whether rows or an index give all of them, as opposed to whole files.
  bool lists_documents() const { return lists_documents_; }

  struct Document {
    std::int64_t index = 0;
    std::int64_t begin = 0;
    std::int64_t end = 0;
  };
  /// Those that have a token in [begin, end), in order.
  void for_each_document(std::int64_t begin, std::int64_t end,
                         std::function<void(Document const&)> const& visit) const;

 private:
  struct Part {
    Array ids;
    Blob starts;  // as in a Corpus; empty if the part is one document or none
    std::int64_t end_token = 0;
    std::int64_t end_document = 0;

    std::int64_t documents() const;
  };
  std::vector<Part>::const_iterator part_with(std::int64_t token) const;

  void add(Array ids, std::uint64_t digest, Corpus documents);
  void add_tokens(std::filesystem::path const& file, SourceContext const& context,
                  TextLayout const& layout, bool finds_documents);
  void add_text(Paths const& files, SourceContext const& context, TextLayout const& layout);

  ModelInput input_;
  std::vector<Part> parts_;
  std::uint64_t digest_ = 0;
  std::string settings_;
  std::int64_t longest_document_ = 0;
  bool lists_documents_ = true;
};

/// For a recipe that goes through so many ids or documents that are in the cache already: its
/// `small_bytes`, such that only a long pass is remembered.
std::int64_t small_if_few(std::int64_t items);

}  // namespace keel
