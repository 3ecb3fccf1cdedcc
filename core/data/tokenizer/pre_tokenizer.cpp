#include "data/tokenizer/pre_tokenizer.hpp"

#include <algorithm>
#include <map>
#include <utility>

#include "data/tokenizer/description.hpp"
#include "data/unicode.hpp"

namespace keel {
namespace {

using Prepend = SpaceSpelling::Prepend;

constexpr auto gpt2_words =
    R"('s|'t|'re|'ve|'m|'ll|'d| ?\p{L}+| ?\p{N}+| ?[^\s\p{L}\p{N}]+|\s+(?!\S)|\s+)";
// Every ASCII symbol counts as punctuation.
constexpr auto punctuation = R"([\p{P}!-/:-@\[-`{-~])";
constexpr auto bert_words = R"([\p{P}!-/:-@\[-`{-~]|[^\s\p{P}!-/:-@\[-`{-~]+)";

/// Writes the words anew, one after another, with their spaces spelled.
void spell_spaces(SpaceSpelling const& spelling, Stretch stretch, CutText& cut,
                  std::span<std::size_t> marks) {
  auto changed = std::make_unique<std::string>();
  changed->reserve(cut.text.size() * 3 / 2);
  std::vector<std::size_t> ends;
  auto mark = marks.begin();
  for (auto const word : cut.words) {
    std::size_t at = word.data() - cut.text.data();
    bool const spaced = word.starts_with(' ') || word.starts_with(spelling.space);
    bool const wanted =
        spelling.prepend == Prepend::always
            ? at > 0 || stretch != Stretch::after_cut
            : spelling.prepend == Prepend::first && at == 0 && stretch == Stretch::first;
    bool prepend = wanted && !spaced;
    for (char const byte : word) {
      for (; mark != marks.end() && *mark <= at; ++mark) *mark = changed->size();
      if (std::exchange(prepend, false)) *changed += spelling.space;
      byte == ' ' ? * changed += spelling.space : * changed += byte;
      ++at;
    }
    ends.push_back(changed->size());
  }
  std::fill(mark, marks.end(), changed->size());
  cut.text = *changed;
  cut.changed = std::move(changed);
  for (std::size_t i = 0, start = 0; i < ends.size(); start = ends[i++]) {
    cut.words[i] = cut.text.substr(start, ends[i] - start);
  }
}

void cut_before(std::string const& space, std::vector<std::string_view>& words) {
  for (auto word : std::exchange(words, {})) {
    while (!word.empty()) {
      words.push_back(word.substr(0, word.find(space, 1)));
      word.remove_prefix(words.back().size());
    }
  }
}

}  // namespace

SpaceSpelling SpaceSpelling::of_step(Value const& step) {
  static std::map<std::string, Prepend> const schemes = {
      {"always", Prepend::always}, {"first", Prepend::first}, {"never", Prepend::never}};
  SpaceSpelling spelling{field_of(step, "replacement").text()};
  std::size_t length = 0;
  if (!spelling.space.empty()) next_character(spelling.space, length);
  if (length == 0 || length != spelling.space.size()) {
    throw InputError(step.position(), "Metaspace's replacement has to be one character.");
  }
  if (auto const& scheme = step["prepend_scheme"]; !scheme.is_null()) {
    if (!schemes.contains(scheme.text())) {
      refuse_step(step, "the prepend_scheme " + scheme.text(), "always, first and never");
    }
    spelling.prepend = schemes.at(scheme.text());
  }
  if (!flag_of(step, "add_prefix_space", true)) spelling.prepend = Prepend::never;
  return spelling;
}

PreTokenizer::PreTokenizer(Value const& stage) {
  for (auto const& step : stage_steps(stage, "pretokenizers")) add(step);
}

void PreTokenizer::add(Value const& step) {
  auto const& type = type_of(step);
  auto const split = [&](char const* pattern, Behavior behavior, bool inverted = false) {
    steps_.push_back({Split{{pattern, step.position()}, behavior, inverted}});
  };
  if (byte_level_) {
    refuse_step(step, "the pre_tokenizer " + type + " after ByteLevel",
                "ByteLevel as the last step");
  } else if (type == "ByteLevel") {
    byte_level_ = true;
    if (flag_of(step, "add_prefix_space", true)) steps_.push_back({.spelling = {" "}});
    if (flag_of(step, "use_regex", true)) split(gpt2_words, Behavior::isolated);
  } else if (type == "Metaspace") {
    steps_.push_back(
        {.spelling = SpaceSpelling::of_step(step), .cuts_at_spaces = flag_of(step, "split", true)});
  } else if (type == "Digits") {
    split(flag_of(step, "individual_digits", false) ? "\\p{N}" : "\\p{N}+", Behavior::isolated);
  } else if (type == "Punctuation") {
    split(punctuation, step["behavior"].is_null() ? Behavior::isolated : behavior_of(step));
  } else if (type == "BertPreTokenizer") {
    split(bert_words, Behavior::removed, true);
  } else if (type == "WhitespaceSplit") {
    split("\\S+", Behavior::removed, true);
  } else if (type == "Split") {
    steps_.push_back(
        {Split{Pattern::of_step(step), behavior_of(step), flag_of(step, "invert", false)}});
  } else {
    refuse_step(step, "the pre_tokenizer " + type,
                "ByteLevel, Metaspace, Split, Digits, Punctuation, WhitespaceSplit and "
                "BertPreTokenizer");
  }
}

PreTokenizer::Behavior PreTokenizer::behavior_of(Value const& step) {
  static std::map<std::string, Behavior> const behaviors = {
      {"Isolated", Behavior::isolated},
      {"Removed", Behavior::removed},
      {"MergedWithPrevious", Behavior::merged_with_previous},
      {"MergedWithNext", Behavior::merged_with_next},
      {"Contiguous", Behavior::contiguous}};
  auto const& name = field_of(step, "behavior").text();
  if (behaviors.contains(name)) return behaviors.at(name);
  refuse_step(step, "the behavior " + name,
              "Isolated, Removed, MergedWithPrevious, MergedWithNext and Contiguous");
}

void PreTokenizer::cut(Split const& split, std::vector<std::string_view>& words) {
  Pattern::Search const search(split.pattern);
  auto const joins = [&](bool after_delimiter, bool delimiter) {
    switch (split.behavior) {
      case Behavior::merged_with_previous: return delimiter && !after_delimiter;
      case Behavior::merged_with_next: return after_delimiter && !delimiter;
      case Behavior::contiguous: return delimiter == after_delimiter;
      default: return false;
    }
  };
  for (auto const word : std::exchange(words, {})) {
    std::size_t at = 0;
    bool after_delimiter = false;
    auto const take = [&](std::size_t length, bool delimiter) {
      if (length == 0) return;
      if (at > 0 && joins(after_delimiter, delimiter)) {
        words.back() = {words.back().data(), words.back().size() + length};
      } else if (!delimiter || split.behavior != Behavior::removed) {
        words.push_back(word.substr(at, length));
      }
      after_delimiter = delimiter;
      at += length;
    };
    for (auto match = search.find(word, 0); !match.empty(); match = search.find(word, at)) {
      take(match.data() - word.data() - at, split.inverted);
      take(match.size(), !split.inverted);
    }
    take(word.size() - at, split.inverted);
  }
}

CutText PreTokenizer::apply(std::string_view text, Stretch stretch,
                            std::span<std::size_t> marks) const {
  CutText result{text};
  if (!text.empty()) result.words.push_back(text);
  for (auto const& step : steps_) {
    if (step.split) {
      cut(*step.split, result.words);
      continue;
    }
    spell_spaces(step.spelling, stretch, result, marks);
    if (step.cuts_at_spaces) cut_before(step.spelling.space, result.words);
  }
  return result;
}

}  // namespace keel
