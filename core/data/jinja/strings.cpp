#include "data/jinja/strings.hpp"

#include <utf8proc.h>

#include <algorithm>
#include <cstring>
#include <map>
#include <set>

#include "data/jinja/printing.hpp"
#include "data/unicode.hpp"

namespace keel::jinja {
namespace {

using Method = std::function<Object(Text const&, Arguments const&)>;

constexpr std::int64_t unlimited = -1;

utf8proc_category_t category(char32_t character) {
  return utf8proc_category(static_cast<utf8proc_int32_t>(character));
}
bool is_upper(char32_t character) { return category(character) == UTF8PROC_CATEGORY_LU; }
bool is_lower(char32_t character) { return category(character) == UTF8PROC_CATEGORY_LL; }
bool is_cased(char32_t character) { return is_upper(character) || is_lower(character); }
bool is_digit(char32_t character) { return category(character) == UTF8PROC_CATEGORY_ND; }
bool is_letter(char32_t character) {
  return category(character) >= UTF8PROC_CATEGORY_LU && category(character) <= UTF8PROC_CATEGORY_LO;
}

bool any_character(std::string_view text, std::function<bool(char32_t)> const& holds) {
  spend(text.size());
  for (std::size_t at = 0; at < text.size();) {
    if (holds(next_character(text, at))) return true;
  }
  return false;
}

Method all_characters(bool (*holds)(char32_t)) {
  return [holds](Text const& text, Arguments const&) {
    return text.size() > 0 && !any_character(text.view(), [&](char32_t c) { return !holds(c); });
  };
}

enum class Capitals { none, all, first, of_words };

Method recase(Capitals capitals) {
  return [capitals](Text const& text, Arguments const&) {
    auto const bytes = text.view();
    std::string out;
    bool in_word = false;
    for (std::size_t at = 0; at < bytes.size();) {
      bool const upper = capitals == Capitals::all || (capitals == Capitals::first && at == 0) ||
                         (capitals == Capitals::of_words && !in_word);
      auto const character = next_character(bytes, at);
      auto const code = static_cast<utf8proc_int32_t>(character);
      auto after = at;
      if (upper && character == U'ß') {
        out += capitals == Capitals::all ? "SS" : "Ss";
      } else if (!upper && character == U'Σ' && in_word &&
                 (at == bytes.size() || !is_cased(next_character(bytes, after)))) {
        out += "ς";
      } else if (!upper && character == U'İ') {
        out += "i\u0307";
      } else {
        append_utf8(out, upper ? utf8proc_toupper(code) : utf8proc_tolower(code));
      }
      in_word = is_cased(character);
    }
    return text.respelled(out);
  };
}

Method strip(bool left, bool right) {
  return [left, right](Text const& text, Arguments const& arguments) {
    auto const chars = arguments.bind({{"chars", None()}})[0];
    auto const strips = [&](char32_t character) {
      spend(1);
      if (chars.is<None>()) return is_python_space(character);
      return any_character(chars.text().view(), [&](char32_t c) { return c == character; });
    };
    auto const bytes = text.view();
    std::size_t begin = 0;
    auto end = bytes.size();
    for (auto at = begin; left && at < end && strips(next_character(bytes, at));) begin = at;
    for (auto at = end; right && at > begin && strips(previous_character(bytes, at));) end = at;
    return text.part(begin, end);
  };
}

using Range = std::pair<std::size_t, std::size_t>;

/// Where the separator stands; for none, each run of white space.
std::vector<Range> separators(std::string_view text, Object const& separator, bool backwards) {
  std::vector<Range> found;
  auto const add = [&](std::size_t begin, std::size_t end) {
    spend(sizeof(Range));
    found.emplace_back(begin, end);
  };
  if (separator.is<None>()) {
    spend(text.size());
    for (std::size_t at = 0; at < text.size();) {
      auto const start = at;
      if (!is_python_space(next_character(text, at))) continue;
      if (found.empty() || found.back().second < start) add(start, at);
      found.back().second = at;
    }
    return found;
  }
  auto const needle = separator.text().view();
  if (needle.empty()) fail("splits at an empty text");
  if (backwards) {
    auto const mirrored = separators(std::string(text.rbegin(), text.rend()),
                                     Text(std::string(needle.rbegin(), needle.rend())), false);
    for (auto each = mirrored.rbegin(); each != mirrored.rend(); ++each) {
      add(text.size() - each->second, text.size() - each->first);
    }
    return found;
  }
  for (auto at = find_text(text, needle); at != std::string_view::npos;
       at = find_text(text, needle, at)) {
    add(at, at + needle.size());
    at += needle.size();
  }
  return found;
}

Object::Items parts_between(Text const& text, std::vector<Range> cuts, std::int64_t most,
                            bool backwards) {
  if (most >= 0 && most < std::ssize(cuts)) {
    cuts.erase(backwards ? cuts.begin() : cuts.begin() + most,
               backwards ? cuts.end() - most : cuts.end());
  }
  check_count(cuts.size());
  Object::Items parts;
  std::size_t at = 0;
  for (auto const& [begin, end] : cuts) {
    spend(sizeof(Object));
    parts.emplace_back(text.part(at, begin));
    at = end;
  }
  parts.emplace_back(text.part(at, text.size()));
  return parts;
}

Method split(bool backwards) {
  return [backwards](Text const& whole, Arguments const& arguments) {
    auto const given = arguments.bind({{"sep", None()}, {"maxsplit", unlimited}});
    bool const at_spaces = given[0].is<None>();
    auto const text = at_spaces ? strip(!backwards, backwards)(whole, {}).text() : whole;
    auto parts = parts_between(text, separators(text.view(), given[0], backwards),
                               given[1].integer(), backwards);
    if (at_spaces) std::erase_if(parts, [](Object const& part) { return !is_true(part); });
    return make_list(std::move(parts));
  };
}

Method partition(bool backwards) {
  return [backwards](Text const& text, Arguments const& arguments) {
    Object const separator = arguments.bind({{"sep", {}}})[0].text();
    auto parts = parts_between(text, separators(text.view(), separator, backwards), 1, backwards);
    if (parts.size() == 2) {
      parts.insert(parts.begin() + 1, separator);
    } else {
      parts.insert(backwards ? parts.begin() : parts.end(), 2, Text());
    }
    return make_list(std::move(parts), List::Kind::tuple);
  };
}

Object split_lines(Text const& text, Arguments const& arguments) {
  bool const keeps_ends = is_true(arguments.bind({{"keepends", false}})[0]);
  constexpr std::u32string_view line_ends = U"\n\r\v\f\x1c\x1d\x1e\u0085\u2028\u2029";
  auto const bytes = text.view();
  Object::Items lines;
  std::size_t start = 0;
  for (std::size_t at = 0; at < bytes.size();) {
    auto const end = at;
    if (line_ends.find(next_character(bytes, at)) == std::string_view::npos) continue;
    if (bytes.substr(end).starts_with("\r\n")) ++at;
    check_count(lines.size());
    spend(sizeof(Object));
    lines.emplace_back(text.part(start, keeps_ends ? at : end));
    start = at;
  }
  spend(bytes.size());
  if (start < bytes.size()) lines.emplace_back(text.part(start, bytes.size()));
  return make_list(std::move(lines));
}

Text joined(Text const& separator, Object::Items const& parts) {
  Text out;
  for (auto const& part : parts) {
    if (&part != &parts.front()) out += separator;
    out += part.text();
  }
  return out;
}

Object replace(Text const& text, Arguments const& arguments) {
  auto const given = arguments.bind({{"old", {}}, {"new", {}}, {"count", unlimited}});
  auto const cuts = separators(text.view(), given[0].text(), false);
  return joined(given[1].text(), parts_between(text, cuts, given[2].integer(), false));
}

Method has_affix(bool at_start) {
  return [at_start](Text const& text, Arguments const& arguments) {
    auto const given = arguments.bind({{"affix", {}}});
    auto const affixes = given[0].list() != nullptr ? items_of(given[0]) : given;
    return std::any_of(affixes.begin(), affixes.end(), [&](Object const& affix) {
      auto const bytes = affix.text().view();
      spend(bytes.size() / 16);
      return at_start ? text.view().starts_with(bytes) : text.view().ends_with(bytes);
    });
  };
}

Method remove_affix(bool at_start) {
  return [at_start](Text const& text, Arguments const& arguments) {
    if (!is_true(has_affix(at_start)(text, arguments))) return text;
    auto const length = arguments.bind({{"affix", {}}})[0].text().size();
    return at_start ? text.part(length, text.size()) : text.part(0, text.size() - length);
  };
}

Method find(bool backwards) {
  return [backwards](Text const& text, Arguments const& arguments) -> Object {
    Object const needle = arguments.bind({{"sub", {}}})[0].text();
    auto at = backwards ? text.size() : 0;
    if (is_true(needle)) {
      auto const all = separators(text.view(), needle, backwards);
      if (all.empty()) return std::int64_t{-1};
      at = (backwards ? all.back() : all.front()).first;
    }
    return make_integer(count_characters(text.view().substr(0, at)));
  };
}

Method only_case(bool (*wanted)(char32_t), bool (*other)(char32_t)) {
  return [wanted, other](Text const& text, Arguments const&) {
    return any_character(text.view(), wanted) && !any_character(text.view(), other);
  };
}

Object count_in(Text const& text, Arguments const& arguments) {
  Object const needle = arguments.bind({{"sub", {}}})[0].text();
  return make_integer(separators(text.view(), needle, false).size());
}

Object join_with(Text const& text, Arguments const& arguments) {
  return joined(text, items_of(arguments.bind({{"iterable", {}}})[0]));
}

std::map<std::string, Method, std::less<>> const& methods() {
  static std::map<std::string, Method, std::less<>> const all = {
      {"strip", strip(true, true)},
      {"lstrip", strip(true, false)},
      {"rstrip", strip(false, true)},
      {"split", split(false)},
      {"rsplit", split(true)},
      {"splitlines", split_lines},
      {"partition", partition(false)},
      {"rpartition", partition(true)},
      {"replace", replace},
      {"startswith", has_affix(true)},
      {"endswith", has_affix(false)},
      {"removeprefix", remove_affix(true)},
      {"removesuffix", remove_affix(false)},
      {"find", find(false)},
      {"rfind", find(true)},
      {"lower", recase(Capitals::none)},
      {"upper", recase(Capitals::all)},
      {"capitalize", recase(Capitals::first)},
      {"title", recase(Capitals::of_words)},
      {"isdigit", all_characters(is_digit)},
      {"isalpha", all_characters(is_letter)},
      {"isalnum", all_characters(is_letter_or_number)},
      {"isspace", all_characters(is_python_space)},
      {"format", brace_format},
      {"islower", only_case(is_lower, is_upper)},
      {"isupper", only_case(is_upper, is_lower)},
      {"count", count_in},
      {"join", join_with}};
  return all;
}

}  // namespace

bool is_string_method(std::string_view name) {
  // Keel refuses to call these, but they are not undefined.
  static std::set<std::string_view> const others = {
      "casefold",  "center",    "encode",       "expandtabs", "format_map",  "index", "isascii",
      "isdecimal", "isnumeric", "isidentifier", "istitle",    "isprintable", "ljust", "rjust",
      "maketrans", "rindex",    "swapcase",     "translate",  "zfill"};
  return methods().contains(name) || others.contains(name);
}

Object call_string_method(Text const& text, std::string const& name, Arguments const& arguments) {
  auto const found = methods().find(name);
  if (found == methods().end()) fail("uses the method '" + name + "', which Keel does not have");
  return found->second(text, arguments);
}

bool is_python_space(char32_t character) {
  return is_white_space(character) || (character >= 0x1C && character <= 0x1F);
}

std::size_t count_characters(std::string_view text) {
  spend(text.size() / 4);
  return text.size() - std::count_if(text.begin(), text.end(), is_continuation_byte);
}

std::size_t find_text(std::string_view text, std::string_view needle, std::size_t from) {
  auto const* const found = static_cast<char const*>(
      memmem(text.data() + from, text.size() - from, needle.data(), needle.size()));
  std::size_t const end = found != nullptr ? found - text.data() : text.size();
  spend((end - from + needle.size()) / 4);
  return found != nullptr ? end : std::string_view::npos;
}

}  // namespace keel::jinja
