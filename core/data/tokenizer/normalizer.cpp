#include "data/tokenizer/normalizer.hpp"

#include <utf8proc.h>

#include <algorithm>
#include <cstdlib>
#include <map>
#include <memory>
#include <stdexcept>

#include "data/tokenizer/description.hpp"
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

}  // namespace

Normalizer::Normalizer(Value const& stage) {
  std::map<std::string, int> const forms = {{"NFC", UTF8PROC_COMPOSE},
                                            {"NFD", UTF8PROC_DECOMPOSE},
                                            {"NFKC", UTF8PROC_COMPOSE | UTF8PROC_COMPAT},
                                            {"NFKD", UTF8PROC_DECOMPOSE | UTF8PROC_COMPAT}};
  for (auto const& step : stage_steps(stage, "normalizers")) {
    auto const& type = type_of(step);
    if (forms.contains(type)) {
      steps_.emplace_back(
          [form = forms.at(type)](std::string_view text) { return normal_form(text, form); });
    } else if (type == "Lowercase") {
      steps_.emplace_back(lowercase);
    } else if (type == "StripAccents") {
      steps_.emplace_back(drop_marks);
    } else if (type == "BertNormalizer") {
      bool const lower = flag_of(step, "lowercase", true);
      if (flag_of(step, "clean_text", true)) steps_.emplace_back(clean);
      if (flag_of(step, "handle_chinese_chars", true)) steps_.emplace_back(space_ideographs);
      if (flag_of(step, "strip_accents", lower)) steps_.emplace_back(strip_accents);
      if (lower) steps_.emplace_back(lowercase);
    } else {
      refuse_step(step, "the normalizer " + type,
                  "NFC, NFD, NFKC, NFKD, Lowercase, StripAccents and BertNormalizer");
    }
  }
}

std::string Normalizer::apply(std::string_view text) const {
  std::string result(text);
  for (auto const& step : steps_) result = step(result);
  return result;
}

}  // namespace keel
