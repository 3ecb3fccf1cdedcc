#include "data/tokenizer/tokenizer.hpp"

#include <fmt/core.h>

#include <algorithm>
#include <mutex>
#include <utility>

#include "data/tokenizer/decoder.hpp"
#include "data/tokenizer/framing.hpp"
#include "data/tokenizer/pipeline.hpp"
#include "data/tokenizer/settings.hpp"
#include "data/unicode.hpp"

namespace keel {
namespace {

constexpr std::int64_t max_tokenizer_bytes = std::int64_t{128} << 20;

/// What a role's token is usually called, for the many folders whose settings do not say.
std::map<std::string, std::vector<std::string>> const usual_names = {
    {"bos", {"<|begin_of_text|>", "<s>", "<|endoftext|>"}},
    {"eos", {"<|endoftext|>", "<|end_of_text|>", "</s>", "[SEP]"}},
    {"pad", {"[PAD]", "<pad>"}},
    {"mask", {"[MASK]", "<mask>"}}};

/// A BPE without merges, which other tools can load too.
Tokenizer from_letters(std::vector<std::string> const& letters, bool byte_level) {
  std::string vocabulary;
  for (std::size_t id = 0; id < letters.size(); ++id) {
    vocabulary += fmt::format("{}{}: {}", id > 0 ? ", " : "", to_string(Value(letters[id])), id);
  }
  auto const* const bytes =
      R"({"type": "ByteLevel", "add_prefix_space": false, "trim_offsets": false, "use_regex": false})";
  auto json = fmt::format(
      R"({{"version": "1.0", "added_tokens": [], "pre_tokenizer": {}, "decoder": {}, )"
      R"("model": {{"type": "BPE", "vocab": {{{}}}, "merges": []}}}})",
      byte_level ? bytes : "null", byte_level ? bytes : R"({"type": "Fuse"})", vocabulary);
  return Tokenizer::from_files({{"tokenizer.json", json + "\n"}}, byte_level ? "bytes" : "chars");
}

void check_encodable(Tokenizer const& tokenizer, std::string_view text) {
  if (!tokenizer.takes_any_bytes() && find_invalid_utf8(text) != std::string_view::npos) {
    throw InputError("the text is not valid UTF-8. Save it in that encoding.");
  }
}

void apply_changes(TokenizerSettings const& settings, TokenizerDescription& description) {
  for (auto const& [key, value] : settings.changes.entries()) {
    description.settings = description.settings.with(key, value);
  }
}

/// All that decoding needs, in a few bytes for each token.
class SpellingTable {
 public:
  SpellingTable(Pipeline const& pipeline, std::int64_t size) {
    for (Token id = 0; id < size; ++id) {
      auto const added = pipeline.added().find(id);
      if (added != pipeline.added().end()) added_.push_back(id);
      letters_ += added != pipeline.added().end() ? std::string_view(added->second.content)
                                                  : pipeline.vocabulary().spelling(id);
      ends_.push_back(static_cast<std::uint32_t>(letters_.size()));
    }
  }

  std::string_view spelling(Token id) const {
    if (id < 0 || id + 1 >= std::ssize(ends_)) return {};
    return std::string_view(letters_).substr(ends_[id], ends_[id + 1] - ends_[id]);
  }

  std::optional<Token> find_added(std::string_view token) const {
    auto const found = std::ranges::find(added_, token, [&](Token id) { return spelling(id); });
    return found != added_.end() ? std::optional(*found) : std::nullopt;
  }

 private:
  std::string letters_;
  std::vector<std::uint32_t> ends_ = {0};
  Tokens added_;
};

}  // namespace

struct Tokenizer::Parts {
  Parts(PackedFiles own_files, TokenizerSettings own_settings, TokenizerDescription description)
      : files(std::move(own_files)),
        settings(std::move(own_settings)),
        framing(description.settings["post_processor"]),
        decoder(description.settings["decoder"]),
        pipeline_(make_pipeline(std::move(description))) {
    auto const& added = pipeline_->added();
    vocab_size = std::max<std::int64_t>(pipeline_->vocabulary().size(),
                                        added.empty() ? 0 : added.rbegin()->first + 1);
    for (auto const& [id, token] : added) {
      if (token.special) special_ids.push_back(id);
    }
    letter_by_letter = pipeline_->letter_by_letter();
    byte_level = pipeline_->byte_level();
  }

  std::shared_ptr<Pipeline const> pipeline() const {
    std::lock_guard const lock(mutex_);
    if (pipeline_) return pipeline_;
    auto description =
        parse_tokenizer_json(files.at("tokenizer.json").unpacked(), "tokenizer.json");
    apply_changes(settings, description);
    return pipeline_ = make_pipeline(std::move(description));
  }

  /// Made when it is first needed, and never released: a run may decode in every step.
  SpellingTable const& spellings() const {
    std::call_once(spelled_, [&] {
      auto made = std::make_unique<SpellingTable>(*pipeline(), vocab_size);
      std::lock_guard const lock(mutex_);
      spellings_ = std::move(made);
    });
    return *spellings_;
  }

  /// Only if that needs no pipeline.
  std::optional<Token> find_spelled(std::string_view token) const {
    std::lock_guard const lock(mutex_);
    return spellings_ ? spellings_->find_added(token) : std::nullopt;
  }

  void release_pipeline() const {
    std::lock_guard const lock(mutex_);
    pipeline_.reset();
  }

  PackedFiles files;
  TokenizerSettings settings;
  Framing framing;
  SpellingDecoder decoder;
  std::int64_t vocab_size = 0;
  Tokens special_ids;  // rising
  bool letter_by_letter = false;
  bool byte_level = false;

 private:
  std::shared_ptr<Pipeline const> make_pipeline(TokenizerDescription description) const {
    return std::make_shared<Pipeline>(std::move(description),
                                      flag_of(settings.config, "split_special_tokens", false));
  }

  mutable std::mutex mutex_;
  mutable std::shared_ptr<Pipeline const> pipeline_;
  mutable std::once_flag spelled_;
  mutable std::unique_ptr<SpellingTable const> spellings_;
};

Tokenizer Tokenizer::bytes() {
  std::vector<std::string> letters(256);
  for (int byte = 0; byte < 256; ++byte) append_spelled_byte(letters[byte], byte);
  return from_letters(letters, true);
}

Tokenizer Tokenizer::characters(std::vector<char32_t> const& alphabet) {
  std::vector<std::string> letters;
  for (auto const character : alphabet) append_utf8(letters.emplace_back(), character);
  return from_letters(letters, false);
}

Tokenizer Tokenizer::load(std::filesystem::path const& path) {
  auto const file = std::filesystem::is_directory(path) ? path / "tokenizer.json" : path;
  FileSet files;
  files["tokenizer.json"] = read_whole_file(file, max_tokenizer_bytes);
  // Under any other name, the settings beside it belong to another tokenizer.
  if (file.filename() == "tokenizer.json") files.merge(settings_files_in(file.parent_path()));
  return from_files(std::move(files), file.string());
}

Tokenizer Tokenizer::from_files(FileSet files, std::string const& origin) {
  auto description = parse_tokenizer_json(files["tokenizer.json"], origin);
  // Without this, Transformers would rebuild the tokenizer that is usual for the model's family.
  files.try_emplace("tokenizer_config.json",
                    "{\"tokenizer_class\": \"PreTrainedTokenizerFast\"}\n");
  auto settings = read_settings(files, std::filesystem::path(origin).parent_path(), description);
  apply_changes(settings, description);
  auto packed = pack_files(std::exchange(files, {}));
  return Tokenizer(
      std::make_shared<Parts>(std::move(packed), std::move(settings), std::move(description)));
}

FileSet Tokenizer::files() const {
  FileSet files;
  for (auto const& [name, contents] : parts_->files) files[name] = contents.unpacked();
  return files;
}

PackedFiles const& Tokenizer::packed_files() const { return parts_->files; }

void Tokenizer::release_tables() const { parts_->release_pipeline(); }

std::int64_t Tokenizer::vocab_size() const { return parts_->vocab_size; }

Tokens Tokenizer::encode(std::string_view text) const {
  check_encodable(*this, text);
  return parts_->pipeline()->encode(text, Stretch::first).ids;
}

Tokens Tokenizer::encode_after_cut(std::string_view text) const {
  check_encodable(*this, text);
  return parts_->pipeline()->encode(text, Stretch::after_cut).ids;
}

PlacedTokens Tokenizer::encode_with_places(std::string_view text,
                                           std::vector<std::size_t> offsets) const {
  check_encodable(*this, text);
  auto encoded = parts_->pipeline()->encode(text, Stretch::first, offsets);
  return {std::move(encoded.ids), std::move(encoded.places)};
}

std::string Tokenizer::decode(std::span<Token const> ids) const {
  auto const& table = parts_->spellings();
  SpellingDecoder::Spellings spellings;
  spellings.reserve(ids.size());
  for (Token const id : ids) spellings.emplace_back(table.spelling(id));
  return parts_->decoder.apply(std::move(spellings));
}

Framed Tokenizer::frame(Tokens const& first, Tokens const* second) const {
  return parts_->framing.apply(first, second);
}

std::size_t Tokenizer::last_safe_cut(std::string_view text) const {
  return parts_->pipeline()->last_safe_cut(text);
}

std::optional<Token> Tokenizer::find(std::string_view token) const {
  if (auto const id = parts_->find_spelled(token)) return id;
  auto const pipeline = parts_->pipeline();
  for (auto const& [id, added] : pipeline->added()) {
    if (added.content == token) return id;
  }
  Token const id = pipeline->vocabulary().find(token);
  return id != no_token ? std::optional(id) : std::nullopt;
}

std::optional<Token> Tokenizer::special(std::string const& role) const {
  auto const& named = parts_->settings.named_tokens;
  if (auto const found = named.find(role + "_token"); found != named.end()) {
    return find(found->second);
  }
  for (auto const& name : usual_names.at(role)) {
    if (auto const id = find(name)) return id;
  }
  return std::nullopt;
}

bool Tokenizer::is_special(Token id) const {
  return std::ranges::binary_search(parts_->special_ids, id);
}

std::size_t Tokenizer::added_token_length(std::string_view text) const {
  return parts_->pipeline()->added_token_length(text);
}

std::string const& Tokenizer::chat_template() const {
  static std::string const none;
  auto const& templates = parts_->settings.chat_templates;
  return templates.contains("default") ? templates.at("default") : none;
}

bool Tokenizer::truncates_left() const { return settings().config["truncation_side"] == "left"; }

TokenizerSettings const& Tokenizer::settings() const { return parts_->settings; }

bool Tokenizer::takes_any_bytes() const { return parts_->letter_by_letter && parts_->byte_level; }

bool Tokenizer::is_characters() const { return parts_->letter_by_letter && !parts_->byte_level; }

}  // namespace keel
