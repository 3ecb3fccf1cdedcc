#include "data/rows/field_names.hpp"

#include <fmt/format.h>

#include <algorithm>
#include <keel/options.hpp>
#include <map>
#include <set>

#include "base/shell.hpp"
#include "data/unicode.hpp"

namespace keel {
namespace {

using NameSet = std::set<std::string_view>;

bool is_capital(char letter) { return letter >= 'A' && letter <= 'Z'; }
bool is_small(char letter) { return letter >= 'a' && letter <= 'z'; }
char to_small(char letter) { return is_capital(letter) ? letter - 'A' + 'a' : letter; }

/// Those of "system_prompt", "systemPrompt" or "System Prompt 2", in lower case.
std::vector<std::string> words_of(std::string_view name) {
  std::vector<std::string> words;
  char previous = 0;
  for (char const letter : name) {
    bool const goes_on = is_capital(previous) || (is_small(previous) && is_small(letter));
    previous = letter;
    if (!is_small(to_small(letter))) continue;
    if (!goes_on) words.emplace_back();
    words.back() += to_small(letter);
  }
  return words;
}

/// Whether it is one of `words`, or the plural of one.
bool is_among(NameSet const& words, std::string_view word) {
  return words.contains(word) ||
         (word.ends_with('s') && words.contains(word.substr(0, word.size() - 1)));
}

bool names_medium(std::string_view word) {
  static NameSet const words = {"image", "img", "video", "audio"};
  return is_among(words, word);
}

bool names_content(std::string_view word) {
  static NameSet const words = {"analysis",  "answer",     "argument",   "call",     "choice",
                                "chosen",    "completion", "content",    "context",  "conversation",
                                "cot",       "dialog",     "dialogue",   "document", "explanation",
                                "function",  "history",    "hypothesis", "input",    "instruction",
                                "message",   "output",     "pair",       "passage",  "premise",
                                "problem",   "prompt",     "query",      "question", "rationale",
                                "reasoning", "refusal",    "rejected",   "reply",    "response",
                                "sentence",  "solution",   "system",     "target",   "text",
                                "thinking",  "thought",    "tool"};
  return is_among(words, word) || names_medium(word);
}

bool names_metadata(std::string_view word) {
  static NameSet const words = {
      "address",  "annotation", "author",   "category", "comment", "control",  "dataset",   "date",
      "domain",   "file",       "filename", "format",   "from",    "hash",     "header",    "id",
      "idx",      "index",      "info",     "keyword",  "lang",    "language", "license",   "link",
      "location", "meta",       "metadata", "model",    "name",    "note",     "origin",    "path",
      "role",     "signature",  "source",   "split",    "tag",     "time",     "timestamp", "title",
      "topic",    "type",       "uid",      "uri",      "url",     "uuid",     "version"};
  return is_among(words, word);
}

bool names_mark(std::string const& name, std::string_view last_word) {
  static NameSet const names = {"label",    "labels",     "shift_labels",    "rejected",
                                "train",    "training",   "train_detail",    "train_on_turn",
                                "masked",   "loss_scale", "enable_thinking", "reasoning_effort",
                                "trainable"};
  static NameSet const last_words = {"loss", "mask", "weight"};
  return names.contains(name) || is_among(last_words, last_word);
}

/// About a sentence. Two characters stand for a word in the scripts that have no spaces.
bool is_prose(std::string_view text) {
  constexpr int least_words = 8;
  constexpr char32_t first_ideograph = 0x2E80;
  int half_words = 0;
  bool in_word = false;
  for (std::size_t at = 0; at < text.size() && half_words < 2 * least_words;) {
    auto const character = next_character(text, at);
    if (is_white_space(character)) {
      in_word = false;
    } else if (character >= first_ideograph) {
      ++half_words;
    } else if (!in_word && character > '@') {
      half_words += 2;
      in_word = true;
    }
  }
  return half_words >= 2 * least_words;
}

FieldKind kind_by_words(std::string_view name) {
  auto const words = words_of(name);
  if (words.empty()) return FieldKind::unknown;
  auto const joined = fmt::format("{}", fmt::join(words, "_"));
  auto const& first = words.front();
  auto const& last = words.back();
  if (joined == "special_tokens_mask" || joined == "tool_choice") return FieldKind::metadata;
  if (names_mark(joined, last)) return FieldKind::mark;
  // "label_text" only spells out the label.
  if (first == "label" || first == "meta" || first == "metadata") return FieldKind::metadata;
  bool const locates_medium =
      names_medium(first) && (last == "url" || last == "path" || last == "file");
  if (locates_medium || joined == "chat_template_kwargs") return FieldKind::texts;
  if (names_content(last)) return words.size() == 1 ? FieldKind::content : FieldKind::texts;
  return names_metadata(last) ? FieldKind::metadata : FieldKind::unknown;
}

}  // namespace

FieldKind kind_of_field(std::string_view name) {
  // Row after row has the same few names.
  constexpr std::size_t most_kept = 256;
  thread_local std::map<std::string, FieldKind, std::less<>> known;
  if (auto const found = known.find(name); found != known.end()) return found->second;
  auto const kind = kind_by_words(name);
  if (known.size() < most_kept && name.size() < most_kept) known.emplace(name, kind);
  return kind;
}

bool is_owed(FieldKind kind, std::string_view text) {
  if (kind == FieldKind::metadata || before_white_space(text) == 0) return false;
  return kind != FieldKind::unknown || is_prose(text);
}

std::string usual_name(std::string_view name) {
  static std::map<std::string_view, std::string_view> const usual = {
      {"reasoning_content", "reasoning"},
      {"thinking", "reasoning"},
      {"function_call", "tool_calls"},
      {"images", "image"},
      {"image_url", "image"},
      {"input_image", "image"},
      {"videos", "video"},
      {"video_url", "video"},
      {"audios", "audio"},
      {"audio_url", "audio"},
      {"input_audio", "audio"}};
  std::string small(name);
  std::ranges::transform(small, small.begin(), to_small);
  auto const found = usual.find(small);
  return found == usual.end() ? small : std::string(found->second);
}

bool is_medium(std::string_view name) { return names_medium(usual_name(name)); }

IgnoredFields::IgnoredFields(std::vector<std::string> names, Origin origin)
    : names_(std::move(names)), origin_(origin) {
  for (auto const& name : names_) patterns_.push_back(usual_name(name));
}

bool IgnoredFields::contains(std::string_view name) const {
  if (patterns_.empty()) return false;
  auto const usual = usual_name(name);
  return std::ranges::any_of(patterns_, [&](auto const& each) { return matches(each, usual); });
}

std::string IgnoredFields::override_with(std::vector<std::string> const& more) const {
  static NameSet const yaml_words = {"null", "true", "false", "yes", "no", "on", "off", "nan"};
  std::vector<std::string> items;
  if (origin_ == Origin::options) {
    for (auto const& name : more) items.push_back("--ignore=" + name);
    return shell_line(items);
  }
  for (auto const* list : {&names_, &more}) {
    for (auto const& name : *list) {
      bool const is_bare =
          !name.empty() && !yaml_words.contains(name) &&
          std::ranges::all_of(name, [](char c) { return is_small(c) || c == '_'; });
      items.push_back(is_bare ? name : to_string(Value(name)));
    }
  }
  return shell_word(fmt::format("data.ignore=[{}]", fmt::join(items, ", ")));
}

}  // namespace keel
