#include "data/tokenizer/pipeline.hpp"

#include <fmt/core.h>

#include <algorithm>

#include "data/unicode.hpp"

namespace keel {
namespace {

using Marks = std::span<std::size_t>;

constexpr std::size_t max_added_token_bytes = 1024;

/// Whether a word ends at `at` under the usual pre-tokenizers.
bool looks_like_word_end(std::string_view text, std::size_t at) {
  auto before = at;
  auto const next = next_character(text, at);
  auto const last = previous_character(text, before);
  if (is_white_space(next)) return is_letter_or_number(last) || is_punctuation(last);
  return next != '\'' && is_punctuation(next) && is_letter_or_number(last);
}

/// Takes the marks before `end` off the front of `marks`, and counts them from `begin`.
Marks take_marks(Marks& marks, std::size_t begin, std::size_t end) {
  auto const taken = marks.first(std::lower_bound(marks.begin(), marks.end(), end) - marks.begin());
  marks = marks.subspan(taken.size());
  for (auto& mark : taken) mark -= begin;
  return taken;
}

/// Adds the ids of the added tokens in `text`, and has `encode` add those of the rest.
template <class Encode>
void around_added_tokens(AddedTokenFinder const& finder, std::string_view text, Stretch stretch,
                         Marks marks, Pipeline::Encoded& encoded, Encode const& encode) {
  auto& ids = encoded.ids;
  for (std::size_t at = 0; at < text.size(); stretch = Stretch::after_added_token) {
    auto const found = finder.find(text, at);
    if (found.begin > at) {
      encode(text.substr(at, found.begin - at), stretch, take_marks(marks, at, found.begin));
    }
    for (auto const mark : take_marks(marks, found.begin, found.end)) {
      encoded.places.push_back({ids.size(), ids.size() + (mark > 0 ? 1 : 0)});
    }
    if (found.id != no_token) ids.push_back(found.id);
    at = found.end;
  }
  encoded.places.insert(encoded.places.end(), marks.size(), {ids.size(), ids.size()});
}

}  // namespace

Pipeline::Pipeline(TokenizerDescription description, bool splits_special)
    : vocabulary_(std::move(description.vocabulary)),
      normalizer_(description.settings["normalizer"]),
      pre_tokenizer_(description.settings["pre_tokenizer"]) {
  auto const& settings = description.settings["model"];
  auto const type = model_type(settings);
  if (type == "BPE") {
    model_ = make_bpe(settings, vocabulary_, description.merges, byte_level());
  } else if (type == "WordPiece" && !byte_level()) {
    model_ = make_wordpiece(settings, vocabulary_);
  } else if (type == "Unigram" && !byte_level()) {
    model_ = make_unigram(settings, vocabulary_, std::move(description.scores));
  } else {
    refuse_step(settings, "the tokenizer model " + type + (byte_level() ? " after ByteLevel" : ""),
                "BPE, and WordPiece and Unigram on characters");
  }
  if (auto const& list = description.settings["added_tokens"]; !list.is_null()) {
    for (auto const& entry : list.items()) add_token(entry, splits_special);
  }
  if (vocabulary_.size() == 0) throw InputError(settings.position(), "the vocabulary is empty.");
  letter_by_letter_ = type == "BPE" && description.merges.empty() && normalizer_.empty() &&
                      pre_tokenizer_.empty() && added_.empty();
}

void Pipeline::add_token(Value const& entry, bool splits_special) {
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
  added_[token.id] = token;
  longest_added_ = std::max(longest_added_, token.content.size());
  if (token.special && splits_special) return;
  if (flag_of(entry, "normalized", !token.special)) {
    token.content = normalizer_.apply(token.content);
    after_normalizing_.add(std::move(token));
  } else {
    before_normalizing_.add(std::move(token));
  }
}

Pipeline::Encoded Pipeline::encode(std::string_view text, Stretch stretch, Marks marks) const {
  Encoded encoded;
  auto const words = [&](std::string_view part, Stretch place, Marks inside) {
    encode_words(part, place, inside, encoded);
  };
  around_added_tokens(
      before_normalizing_, text, stretch, marks, encoded,
      [&](std::string_view part, Stretch place, Marks inside) {
        auto const normal = normalizer_.apply(part, place == Stretch::after_cut, inside);
        around_added_tokens(after_normalizing_, normal, place, inside, encoded, words);
      });
  return encoded;
}

void Pipeline::encode_words(std::string_view text, Stretch stretch, Marks marks,
                            Encoded& encoded) const {
  auto const cut = pre_tokenizer_.apply(text, stretch, marks);
  auto const first = encoded.ids.size();
  TokenStarts starts;
  model_->encode(cut.words, encoded.ids, marks.empty() ? nullptr : &starts);
  encoded.words += cut.words.size();
  auto word = cut.words.begin();
  for (auto const mark : marks) {
    auto const* const at = cut.text.data() + mark;
    while (word != cut.words.end() && word->data() + word->size() <= at) ++word;
    auto const next = std::lower_bound(starts.begin(), starts.end(), at);
    bool const in_word = word != cut.words.end() && word->data() < at;
    bool const in_token = in_word && next != starts.begin() && (next == starts.end() || *next > at);
    auto const begun = first + (next - starts.begin());
    encoded.places.push_back({begun - (in_token ? 1 : 0), begun});
  }
}

/// Patterns and added tokens can be anything, so a cut is tried on the text around it. Inside a
/// word that proves nothing, since letters beyond that text have a say.
bool Pipeline::can_cut(std::string_view text, std::size_t at) const {
  auto const whole = encode(text, Stretch::first);
  auto const left = encode(text.substr(0, at), Stretch::first);
  auto const right = encode(text.substr(at), Stretch::after_cut);
  auto parts = left.ids;
  parts.insert(parts.end(), right.ids.begin(), right.ids.end());
  if (parts != whole.ids) return false;
  if (left.words + right.words == whole.words) return true;
  return !left.ids.empty() && !right.ids.empty() &&
         model_->keeps_apart(left.ids.back(), right.ids.front());
}

std::size_t Pipeline::last_safe_cut(std::string_view text) const {
  if (letter_by_letter_) return whole_characters(text);
  auto const reach = 64 + longest_added_;
  int attempts = 0;
  for (auto cut = text.size() - std::min(text.size(), reach + 4); cut > reach + 4; --cut) {
    if (is_continuation_byte(text[cut]) || !looks_like_word_end(text, cut)) continue;
    auto begin = cut - reach;
    while (begin < cut && is_continuation_byte(text[begin])) ++begin;
    auto const around =
        text.substr(begin, whole_characters(text.substr(begin, cut + reach - begin)));
    // Whoever encodes the text reports what is wrong with it, with its line.
    if (find_invalid_utf8(around) != std::string_view::npos) return cut + reach;
    try {
      if (can_cut(around, cut - begin)) return cut;
    } catch (InputError const&) {
      return cut + reach;
    }
    if (++attempts == 1024) break;
  }
  return 0;
}

std::size_t Pipeline::added_token_length(std::string_view text) const {
  std::size_t length = 0;
  for (auto const* finder : {&before_normalizing_, &after_normalizing_}) {
    auto const* const token = finder->longest_at(text, 0);
    if (token != nullptr) length = std::max(length, token->content.size());
  }
  return length;
}

}  // namespace keel
