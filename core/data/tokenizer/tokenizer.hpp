#pragma once

#include <cstdint>
#include <filesystem>
#include <memory>
#include <optional>
#include <span>
#include <string>
#include <string_view>
#include <vector>

#include "base/file.hpp"
#include "base/packed_bytes.hpp"

namespace keel {

using Token = std::int32_t;
using Tokens = std::vector<Token>;

/// What a model sees of one or two texts: their ids inside the tokenizer's template.
struct Framed {
  Tokens ids;
  Tokens types;
};

/// How many tokens end by an offset, and how many start before it: one more if it cuts a token.
struct TokenPlace {
  std::size_t ended = 0;
  std::size_t begun = 0;
};

struct PlacedTokens {
  Tokens ids;
  std::vector<TokenPlace> places;
};

struct TokenizerSettings;

/// Text to ids and back. Every kind, bytes and characters too, is described by a tokenizer.json.
/// Copies are cheap, and any number of threads may share one.
class Tokenizer {
 public:
  static Tokenizer bytes();
  /// One id for each character, in the order given.
  static Tokenizer characters(std::vector<char32_t> const& alphabet);
  /// `path` is a tokenizer.json or a folder with one. The settings beside it are read too.
  static Tokenizer load(std::filesystem::path const& path);
  /// From what `files` returned. `origin` names the tokenizer.json in messages.
  static Tokenizer from_files(FileSet files, std::string const& origin);

  /// tokenizer.json and its settings. Written into a folder, they are what `load` reads.
  FileSet files() const;
  /// The same as the tokenizer holds them, since a tokenizer.json may have tens of MiB.
  PackedFiles const& packed_files() const;
  /// Files from which Transformers' AutoTokenizer builds this very tokenizer, beside a config.json
  /// with that "model_type".
  FileSet files_for_transformers(std::string const& model_type) const;

  /// Frees the vocabulary and merges of this and all its copies, until something needs them again.
  /// `frame`, `is_special` and `vocab_size` do not.
  void release_tables() const;

  /// One more than the highest id.
  std::int64_t vocab_size() const;

  /// The text's own ids, with nothing added.
  Tokens encode(std::string_view text) const;
  /// The ids of what follows a safe cut. Unlike a text of its own, it gets no space put before it.
  Tokens encode_after_cut(std::string_view text) const;
  /// `encode`, and where each of the ascending `offsets` into the text falls among the ids.
  PlacedTokens encode_with_places(std::string_view text, std::vector<std::size_t> offsets) const;
  /// May end inside a character.
  std::string decode(std::span<Token const> ids) const;

  /// Adds what the template puts around one text, or a pair.
  Framed frame(Tokens const& first, Tokens const* second = nullptr) const;

  /// The last place in `text` where it can be cut so that the parts encode as the whole does,
  /// whatever follows; 0 if there is none. The second part is for `encode_after_cut`.
  std::size_t last_safe_cut(std::string_view text) const;

  std::optional<Token> find(std::string_view token) const;
  /// The token with a role in the settings: "bos", "eos", "pad" or "mask".
  std::optional<Token> special(std::string const& role) const;
  bool is_special(Token id) const;
  /// The length of the added token that `text` starts with, or 0.
  std::size_t added_token_length(std::string_view text) const;
  std::string const& chat_template() const;
  /// Whether a text that is too long loses its start instead of its end.
  bool truncates_left() const;
  TokenizerSettings const& settings() const;

  bool takes_any_bytes() const;  // else its input has to be UTF-8
  bool is_characters() const;

 private:
  struct Parts;
  explicit Tokenizer(std::shared_ptr<Parts const> parts) : parts_(std::move(parts)) {}
  std::shared_ptr<Parts const> parts_;
};

}  // namespace keel
