#include "data/tokenizer/decoder.hpp"

#include <charconv>

#include "data/tokenizer/description.hpp"
#include "data/tokenizer/normalizer.hpp"
#include "data/tokenizer/pre_tokenizer.hpp"
#include "data/unicode.hpp"

namespace keel {
namespace {

using Spellings = SpellingDecoder::Spellings;

/// An added token may hold characters that spell no byte. It then stands for itself.
std::string unspelled(std::string_view spelling) {
  std::string bytes;
  for (std::size_t at = 0; at < spelling.size();) {
    int const byte = spelled_byte(next_character(spelling, at));
    if (byte < 0) return std::string(spelling);
    bytes += static_cast<char>(byte);
  }
  return bytes;
}

bool follows_without_space(std::string_view word) {
  for (auto const* start : {".", "?", "!", ",", "n't", "'m", "'s", "'ve", "'re"}) {
    if (word.starts_with(start)) return true;
  }
  return false;
}

std::string fallback_byte(std::string_view spelling) {
  if (spelling.size() == 6 && spelling.starts_with("<0x") && spelling.ends_with('>')) {
    unsigned byte = 0;
    auto const* const end = spelling.data() + 5;
    if (std::from_chars(end - 2, end, byte, 16).ptr == end) return {static_cast<char>(byte)};
  }
  return std::string(spelling);
}

void fuse(Spellings& spellings) {
  std::string text;
  for (auto const& spelling : spellings) text += spelling;
  spellings = {std::move(text)};
}

void join_pieces(Spellings& spellings, std::string const& prefix, bool tidy) {
  for (std::size_t i = 1; i < spellings.size(); ++i) {
    if (spellings[i].starts_with(prefix)) {
      spellings[i].erase(0, prefix.size());
    } else if (!tidy || !follows_without_space(spellings[i])) {
      spellings[i].insert(0, " ");
    }
  }
}

void restore_spaces(Spellings& spellings, SpaceSpelling const& how) {
  for (std::size_t i = 0; i < spellings.size(); ++i) {
    auto const* const space = i == 0 && how.prepend != SpaceSpelling::Prepend::never ? "" : " ";
    auto& text = spellings[i];
    for (auto at = text.find(how.space); at != std::string::npos;) {
      text.replace(at, how.space.size(), space);
      at = text.find(how.space, at + std::string_view(space).size());
    }
  }
}

auto make_stripper(Value const& step) {
  return [content = field_of(step, "content").text(), start = field_of(step, "start").integer(),
          stop = field_of(step, "stop").integer()](std::string_view text) {
    for (std::int64_t i = 0; i < start && !content.empty() && text.starts_with(content); ++i) {
      text.remove_prefix(content.size());
    }
    for (std::int64_t i = 0; i < stop && !content.empty() && text.ends_with(content); ++i) {
      text.remove_suffix(content.size());
    }
    return std::string(text);
  };
}

}  // namespace

SpellingDecoder::SpellingDecoder(Value const& stage) {
  for (auto const& step : stage_steps(stage, "decoders")) add(step);
  if (!stage.is_null()) return;
  steps_.emplace_back([](Spellings& spellings) {
    for (std::size_t i = 1; i < spellings.size(); ++i) spellings[i].insert(0, " ");
  });
}

void SpellingDecoder::add(Value const& step) {
  auto const for_each = [&](std::function<std::string(std::string_view)> const& change) {
    steps_.emplace_back([change](Spellings& spellings) {
      for (auto& spelling : spellings) spelling = change(spelling);
    });
  };
  auto const& type = type_of(step);
  if (type == "ByteLevel") {
    for_each(unspelled);
    steps_.emplace_back(fuse);
  } else if (type == "WordPiece") {
    steps_.emplace_back([prefix = field_of(step, "prefix").text(),
                         tidy = flag_of(step, "cleanup", true)](Spellings& spellings) {
      join_pieces(spellings, prefix, tidy);
    });
  } else if (type == "Metaspace") {
    steps_.emplace_back([how = SpaceSpelling::of_step(step)](Spellings& spellings) {
      restore_spaces(spellings, how);
    });
  } else if (type == "Replace") {
    for_each(make_replacer(step));
  } else if (type == "ByteFallback") {
    for_each(fallback_byte);
  } else if (type == "Strip") {
    for_each(make_stripper(step));
  } else if (type == "Fuse") {
    steps_.emplace_back(fuse);
  } else {
    refuse_step(step, "the decoder " + type,
                "ByteLevel, WordPiece, Metaspace, Replace, ByteFallback, Strip and Fuse");
  }
}

std::string SpellingDecoder::apply(Spellings spellings) const {
  for (auto const& step : steps_) step(spellings);
  fuse(spellings);
  return std::move(spellings[0]);
}

}  // namespace keel
