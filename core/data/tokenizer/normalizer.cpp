#include "data/tokenizer/normalizer.hpp"

#include <utf8proc.h>

#include <algorithm>
#include <cstdlib>
#include <map>
#include <memory>
#include <stdexcept>

#include "data/tokenizer/character_map.hpp"
#include "data/tokenizer/description.hpp"
#include "data/tokenizer/pattern.hpp"
#include "data/unicode.hpp"

namespace keel {
namespace {

bool is_ascii(char byte) { return static_cast<unsigned char>(byte) < 0x80; }

utf8proc_category_t category(char32_t character) {
  return utf8proc_category(static_cast<utf8proc_int32_t>(character));
}

void append_normal_form(std::string& out, std::string_view text, int form) {
  utf8proc_uint8_t* mapped = nullptr;
  auto const length =
      utf8proc_map(reinterpret_cast<utf8proc_uint8_t const*>(text.data()), std::ssize(text),
                   &mapped, static_cast<utf8proc_option_t>(form | UTF8PROC_STABLE));
  if (length < 0) throw std::runtime_error(utf8proc_errmsg(length));
  std::unique_ptr<void, void (*)(void*)> const owner(mapped, std::free);
  out.append(reinterpret_cast<char const*>(mapped), length);
}

/// ASCII is in every normal form and joins nothing before it, so only the runs of other characters
/// go to the library, each with the letter that its marks may sit on.
std::string normal_form(std::string_view text, int form) {
  std::string out;
  out.reserve(text.size());
  for (auto at = text.begin(); at != text.end();) {
    auto run = std::find_if_not(at, text.end(), is_ascii);
    auto const end = std::find_if(run, text.end(), is_ascii);
    if (run != at && run != end) --run;
    out.append(at, run);
    if (run != end) append_normal_form(out, {run, end}, form);
    at = end;
  }
  return out;
}

template <class Rule>
std::string map_characters(std::string_view text, Rule const& rule) {
  std::string out;
  out.reserve(text.size());
  for (std::size_t at = 0; at < text.size();) rule(out, next_character(text, at));
  return out;
}

std::string lowercase(std::string_view text) {
  return map_characters(text, [](std::string& out, char32_t character) {
    if (character < 0x80) {
      out += static_cast<char>(character >= 'A' && character <= 'Z' ? character + 32 : character);
      return;
    }
    append_utf8(out, utf8proc_tolower(static_cast<utf8proc_int32_t>(character)));
    if (character == 0x130) append_utf8(out, 0x307);  // the one letter that becomes two: İ
  });
}

std::string drop_marks(std::string_view text) {
  return map_characters(text, [](std::string& out, char32_t character) {
    if (!is_mark(character)) append_utf8(out, character);
  });
}

std::string strip_accents(std::string_view text) {
  return map_characters(normal_form(text, UTF8PROC_DECOMPOSE), [](std::string& out, char32_t each) {
    if (each < 0x80 || category(each) != UTF8PROC_CATEGORY_MN) append_utf8(out, each);
  });
}

bool is_invisible(char32_t character) {
  if (character == '\t' || character == '\n' || character == '\r') return false;
  if (character < 0x80) return character < ' ' || character == 0x7F;
  auto const kind = category(character);
  return character == 0xFFFD || kind == UTF8PROC_CATEGORY_CC || kind == UTF8PROC_CATEGORY_CF ||
         kind == UTF8PROC_CATEGORY_CO;
}

std::string clean(std::string_view text) {
  return map_characters(text, [](std::string& out, char32_t character) {
    if (!is_invisible(character)) append_utf8(out, is_white_space(character) ? ' ' : character);
  });
}

bool is_ideograph(char32_t character) {
  auto const in = [&](char32_t first, char32_t last) {
    return character >= first && character <= last;
  };
  return character >= 0x3400 &&
         (in(0x3400, 0x4DBF) || in(0x4E00, 0x9FFF) || in(0xF900, 0xFAFF) || in(0x20000, 0x2A6DF) ||
          in(0x2A700, 0x2B81F) || in(0x2B920, 0x2CEAF) || in(0x2F800, 0x2FA1F));
}

std::string space_ideographs(std::string_view text) {
  return map_characters(text, [](std::string& out, char32_t character) {
    bool const apart = is_ideograph(character);
    if (apart) out += ' ';
    append_utf8(out, character);
    if (apart) out += ' ';
  });
}

/// A step such as Replace can multiply a text, and a Sequence can repeat that step.
void check_growth(std::size_t before, std::size_t after) {
  if (after > 32 * before + 4096) {
    throw InputError("the tokenizer makes the text more than 32 times as long as it is.");
  }
}

/// Finds each mark in `after` by rewriting the text since an earlier mark. A rewrite may join
/// across that mark, as NFC does with an accent, so the two before it are tried too.
template <class Rewrite>
void move_marks(std::string_view before, std::string_view after, Rewrite const& rewrite,
                std::span<std::size_t> marks) {
  std::vector<std::pair<std::size_t, std::size_t>> known = {{0, 0}};
  for (auto& mark : marks) {
    auto moved = known.back().second;
    for (std::size_t back = 1; back <= std::min<std::size_t>(3, known.size()); ++back) {
      auto const [from, to] = known[known.size() - back];
      auto const part = rewrite(before.substr(from, mark - from));
      auto const rest = after.substr(to);
      std::size_t const agreed =
          std::mismatch(part.begin(), part.end(), rest.begin(), rest.end()).first - part.begin();
      moved = std::max(moved, to + agreed);
      if (agreed == part.size()) break;
    }
    while (moved > 0 && moved < after.size() && is_continuation_byte(after[moved])) --moved;
    if (mark > known.back().first) known.emplace_back(mark, moved);
    mark = moved;
  }
}

}  // namespace

std::function<std::string(std::string_view)> make_replacer(Value const& step) {
  return [pattern = Pattern::of_step(step),
          content = field_of(step, "content").text()](std::string_view text) {
    // A decoder may meet a text that ends inside a character.
    auto const valid = text.substr(0, find_invalid_utf8(text));
    Pattern::Search const search(pattern);
    std::string out;
    std::size_t at = 0;
    for (auto match = search.find(valid, 0); !match.empty(); match = search.find(valid, at)) {
      out.append(text.data() + at, match.data()).append(content);
      at = match.data() + match.size() - text.data();
      check_growth(text.size(), out.size());
    }
    out += text.substr(at);
    return out;
  };
}

Normalizer::Normalizer(Value const& stage) {
  for (auto const& step : stage_steps(stage, "normalizers")) add(step);
}

void Normalizer::add(Value const& step) {
  static std::map<std::string, int> const forms = {{"NFC", UTF8PROC_COMPOSE},
                                                   {"NFD", UTF8PROC_DECOMPOSE},
                                                   {"NFKC", UTF8PROC_COMPOSE | UTF8PROC_COMPAT},
                                                   {"NFKD", UTF8PROC_DECOMPOSE | UTF8PROC_COMPAT}};
  auto const rewrite = [&](Rewrite how) { steps_.push_back({std::move(how)}); };
  auto const& type = type_of(step);
  if (forms.contains(type)) {
    rewrite([form = forms.at(type)](std::string_view text) { return normal_form(text, form); });
  } else if (type == "Lowercase") {
    rewrite(lowercase);
  } else if (type == "StripAccents") {
    rewrite(drop_marks);
  } else if (type == "BertNormalizer") {
    bool const lower = flag_of(step, "lowercase", true);
    if (flag_of(step, "clean_text", true)) rewrite(clean);
    if (flag_of(step, "handle_chinese_chars", true)) rewrite(space_ideographs);
    if (flag_of(step, "strip_accents", lower)) rewrite(strip_accents);
    if (lower) rewrite(lowercase);
  } else if (type == "Replace") {
    rewrite(make_replacer(step));
  } else if (type == "Precompiled") {
    rewrite([map = CharacterMap(field_of(step, "precompiled_charsmap"))](std::string_view text) {
      return map.apply(text);
    });
  } else if (type == "Prepend") {
    steps_.push_back({.prefix = field_of(step, "prepend").text()});
  } else if (type == "Strip") {
    steps_.push_back({.strips_left = flag_of(step, "strip_left", true),
                      .strips_right = flag_of(step, "strip_right", true)});
  } else {
    refuse_step(step, "the normalizer " + type,
                "NFC, NFD, NFKC, NFKD, Lowercase, StripAccents, BertNormalizer, Replace, Prepend, "
                "Strip and Precompiled");
  }
}

void Normalizer::change_ends(Step const& step, std::string& text, bool continues,
                             std::span<std::size_t> marks) {
  if (step.strips_right) text.resize(before_white_space(text));
  auto const dropped = step.strips_left && !continues ? after_white_space(text) : 0;
  auto const prefix = text.empty() || continues ? std::string_view() : step.prefix;
  text.replace(0, dropped, prefix);
  for (auto& mark : marks) {
    mark = mark <= dropped ? 0 : std::min(mark - dropped + prefix.size(), text.size());
  }
}

std::string Normalizer::apply(std::string_view text, bool continues,
                              std::span<std::size_t> marks) const {
  std::string result(text);
  for (auto const& step : steps_) {
    if (step.rewrite) {
      auto rewritten = step.rewrite(result);
      if (!marks.empty() && rewritten != result) move_marks(result, rewritten, step.rewrite, marks);
      result = std::move(rewritten);
    } else {
      change_ends(step, result, continues, marks);
    }
    check_growth(text.size(), result.size());
  }
  return result;
}

}  // namespace keel
