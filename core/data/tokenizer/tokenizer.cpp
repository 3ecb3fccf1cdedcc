#include "data/tokenizer/tokenizer.hpp"

#include <fmt/core.h>

#include <algorithm>

#include "base/file.hpp"
#include "data/tokenizer/added_tokens.hpp"
#include "data/tokenizer/decoder.hpp"
#include "data/tokenizer/framing.hpp"
#include "data/tokenizer/normalizer.hpp"
#include "data/tokenizer/pre_tokenizer.hpp"
#include "data/tokenizer/word_model.hpp"
#include "data/unicode.hpp"
#include "spec/json.hpp"

namespace keel {
namespace {

constexpr std::int64_t max_tokenizer_bytes = std::int64_t{128} << 20;
constexpr std::int64_t max_settings_bytes = std::int64_t{8} << 20;
constexpr std::size_t max_added_token_bytes = 1024;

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

/// Older files do not name their model.
std::string model_type(Value const& model) {
  if (!model["type"].is_null()) return model["type"].text();
  if (!model["merges"].is_null()) return "BPE";
  if (!model["max_input_chars_per_word"].is_null()) return "WordPiece";
  return field_of(model, "vocab").kind() == Value::Kind::list ? "Unigram" : "WordLevel";
}

/// Whether a word ends at `at` under all the usual pre-tokenizers.
bool looks_like_word_end(std::string_view text, std::size_t at) {
  auto before = at;
  auto const next = next_character(text, at);
  return next != '\'' && (is_white_space(next) || is_punctuation(next)) &&
         is_letter_or_number(previous_character(text, before));
}

}  // namespace

struct Tokenizer::Parts {
  explicit Parts(TokenizerDescription description)
      : vocabulary(std::move(description.vocabulary)),
        normalizer(description.settings["normalizer"]),
        pre_tokenizer(description.settings["pre_tokenizer"]),
        framing(description.settings["post_processor"]),
        decoder(description.settings["decoder"]) {
    auto const& settings = description.settings["model"];
    auto const type = model_type(settings);
    if (type == "BPE") {
      model = make_bpe(settings, vocabulary, description.merges, pre_tokenizer.byte_level());
    } else if (type == "WordPiece" && !pre_tokenizer.byte_level()) {
      model = make_wordpiece(settings, vocabulary);
    } else {
      refuse_step(settings, "the tokenizer model " + type, "byte-level BPE and WordPiece");
    }
    if (auto const& list = description.settings["added_tokens"]; !list.is_null()) {
      for (auto const& entry : list.items()) add_token(entry);
    }
    if (vocabulary.size() == 0) throw InputError(settings.position(), "the vocabulary is empty.");
    letter_by_letter = type == "BPE" && description.merges.empty() && normalizer.empty() &&
                       !pre_tokenizer.cuts() && added.empty();
  }

  void add_token(Value const& entry) {
    AddedToken token{.content = field_of(entry, "content").text(),
                     .id = token_of(field_of(entry, "id")),
                     .special = flag_of(entry, "special", false),
                     .single_word = flag_of(entry, "single_word", false),
                     .strips_left = flag_of(entry, "lstrip", false),
                     .strips_right = flag_of(entry, "rstrip", false)};
    if (token.content.size() > max_added_token_bytes) {
      throw InputError(entry.position(), fmt::format("added token {} is longer than {} bytes.",
                                                     token.id, max_added_token_bytes));
    }
    added[token.id] = token;
    longest_added = std::max(longest_added, token.content.size());
    if (flag_of(entry, "normalized", !token.special)) {
      token.content = normalizer.apply(token.content);
      after_normalizing.add(std::move(token));
    } else {
      before_normalizing.add(std::move(token));
    }
  }

  void read_settings(std::filesystem::path const& folder) {
    for (std::string const name : {"special_tokens_map.json", "tokenizer_config.json"}) {
      if (!files.contains(name)) continue;
      auto const settings = parse_json(files.at(name), (folder / name).string());
      for (auto const& role : usual_names) {
        auto token = settings[role.first + "_token"];
        if (token.kind() == Value::Kind::map) token = Value(token["content"]);
        if (!token.is_null()) role_names[role.first] = token.text();
      }
      auto const& templates = settings["chat_template"];
      if (templates.kind() == Value::Kind::list) {
        for (auto const& entry : templates.items()) {
          if (entry["name"] == Value("default")) chat_template = field_of(entry, "template").text();
        }
      } else if (!templates.is_null()) {
        chat_template = templates.text();
      }
    }
    if (files.contains("chat_template.jinja")) chat_template = files.at("chat_template.jinja");
  }

  void encode_normalized(std::string_view text, Tokens& ids) const {
    for (std::size_t at = 0; at < text.size();) {
      auto const found = after_normalizing.find(text, at);
      model->encode(pre_tokenizer.apply(text.substr(at, found.begin - at)).views, ids);
      if (found.id != no_token) ids.push_back(found.id);
      at = found.end;
    }
  }

  FileSet files;
  Vocabulary vocabulary;
  Normalizer normalizer;
  PreTokenizer pre_tokenizer;
  Framing framing;
  Decoder decoder;
  std::unique_ptr<WordModel> model;
  std::map<Token, AddedToken> added;
  AddedTokenFinder before_normalizing;
  AddedTokenFinder after_normalizing;
  std::size_t longest_added = 0;
  bool letter_by_letter = false;
  std::map<std::string, std::string> role_names;
  std::string chat_template;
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
  FileSet files = {{"tokenizer.json", read_whole_file(file, max_tokenizer_bytes)}};
  // Under any other name, the settings beside it belong to another tokenizer.
  if (file.filename() == "tokenizer.json") {
    for (auto const* name :
         {"tokenizer_config.json", "special_tokens_map.json", "chat_template.jinja"}) {
      auto const beside = file.parent_path() / name;
      if (std::filesystem::exists(beside))
        files[name] = read_whole_file(beside, max_settings_bytes);
    }
  }
  return from_files(std::move(files), file.string());
}

Tokenizer Tokenizer::from_files(FileSet files, std::string const& origin) {
  auto parts = std::make_shared<Parts>(parse_tokenizer_json(files["tokenizer.json"], origin));
  // Without this, Transformers would rebuild the tokenizer that is usual for the model's family.
  files.try_emplace("tokenizer_config.json",
                    "{\"tokenizer_class\": \"PreTrainedTokenizerFast\"}\n");
  parts->files = std::move(files);
  parts->read_settings(std::filesystem::path(origin).parent_path());
  return Tokenizer(std::move(parts));
}

FileSet const& Tokenizer::files() const { return parts_->files; }

std::int64_t Tokenizer::vocab_size() const {
  std::int64_t const past_added = parts_->added.empty() ? 0 : parts_->added.rbegin()->first + 1;
  return std::max(parts_->vocabulary.size(), past_added);
}

Tokens Tokenizer::encode(std::string_view text) const {
  if (!takes_any_bytes() && find_invalid_utf8(text) != std::string_view::npos) {
    throw InputError("the text is not valid UTF-8. Save it in that encoding.");
  }
  Tokens ids;
  for (std::size_t at = 0; at < text.size();) {
    auto const found = parts_->before_normalizing.find(text, at);
    parts_->encode_normalized(parts_->normalizer.apply(text.substr(at, found.begin - at)), ids);
    if (found.id != no_token) ids.push_back(found.id);
    at = found.end;
  }
  return ids;
}

std::string Tokenizer::decode(std::span<Token const> ids) const {
  std::string text;
  for (Token const id : ids) {
    auto const added = parts_->added.find(id);
    parts_->decoder.append(text, added != parts_->added.end()
                                     ? std::string_view(added->second.content)
                                     : parts_->vocabulary.spelling(id));
  }
  return text;
}

Framed Tokenizer::frame(Tokens const& first, Tokens const* second) const {
  return parts_->framing.apply(first, second);
}

std::size_t Tokenizer::last_safe_cut(std::string_view text) const {
  if (parts_->letter_by_letter) return whole_characters(text);
  if (!parts_->pre_tokenizer.cuts()) return 0;
  auto const reach = 64 + parts_->longest_added;
  int attempts = 0;
  for (auto cut = text.size() - std::min(text.size(), reach + 4); cut > reach + 4; --cut) {
    if (is_continuation_byte(text[cut]) || !looks_like_word_end(text, cut)) continue;
    // Patterns and added tokens can be anything, so try the cut on the text around it.
    auto begin = cut - reach;
    while (begin < cut && is_continuation_byte(text[begin])) ++begin;
    auto const around =
        text.substr(begin, whole_characters(text.substr(begin, cut + reach - begin)));
    // Whoever encodes the text reports it, with its line.
    if (find_invalid_utf8(around) != std::string_view::npos) return cut + reach;
    auto parts = encode(around.substr(0, cut - begin));
    for (Token const id : encode(around.substr(cut - begin))) parts.push_back(id);
    if (parts == encode(around)) return cut;
    if (++attempts == 256) break;
  }
  return 0;
}

std::optional<Token> Tokenizer::find(std::string_view token) const {
  for (auto const& [id, added] : parts_->added) {
    if (added.content == token) return id;
  }
  Token const id = parts_->vocabulary.find(token);
  return id != no_token ? std::optional(id) : std::nullopt;
}

std::optional<Token> Tokenizer::special(std::string const& role) const {
  if (parts_->role_names.contains(role)) return find(parts_->role_names.at(role));
  for (auto const& name : usual_names.at(role)) {
    if (auto const id = find(name)) return id;
  }
  return std::nullopt;
}

bool Tokenizer::is_special(Token id) const {
  auto const added = parts_->added.find(id);
  return added != parts_->added.end() && added->second.special;
}

std::string const& Tokenizer::chat_template() const { return parts_->chat_template; }

bool Tokenizer::takes_any_bytes() const {
  return parts_->letter_by_letter && parts_->pre_tokenizer.byte_level();
}

bool Tokenizer::is_characters() const {
  return parts_->letter_by_letter && !parts_->pre_tokenizer.byte_level();
}

}  // namespace keel
