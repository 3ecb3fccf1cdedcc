#include "data/jinja/printing.hpp"

#include <fmt/core.h>
#include <utf8proc.h>

#include <algorithm>
#include <cmath>
#include <utility>

#include "data/unicode.hpp"

namespace keel::jinja {
namespace {

std::string real_text(double number) {
  auto const text = fmt::format("{}", number);
  return std::isfinite(number) && text.find_first_of(".e") == std::string::npos ? text + ".0"
                                                                                : text;
}

bool is_printable(char32_t character) {
  if (character < 0x80) return character >= ' ' && character != 0x7F;
  auto const category = utf8proc_category(static_cast<utf8proc_int32_t>(character));
  return category != UTF8PROC_CATEGORY_CN && category < UTF8PROC_CATEGORY_ZS;
}

/// `escape` returns what stands for a character, or nothing to keep it.
template <class Escape>
Text with_escapes(Text const& text, std::string_view quote, Escape const& escape) {
  if (text.runs().size() > 1) {
    // Each part keeps its own source.
    Text joined(quote);
    std::size_t done = 0;
    for (auto const& run : text.runs()) {
      joined += with_escapes(Text(text.view().substr(done, run.begin - done)), "", escape);
      Text const own(text.view().substr(run.begin, run.end - run.begin), run.source);
      auto const part = with_escapes(own, "", escape);
      joined += run.block == no_block ? part : part.in_block(run.block);
      done = run.end;
    }
    joined += with_escapes(Text(text.view().substr(done)), "", escape);
    return joined += quote;
  }
  auto const bytes = text.view();
  std::string out(quote);
  for (std::size_t at = 0; at < bytes.size();) {
    auto const start = at;
    auto const instead = escape(static_cast<std::uint32_t>(next_character(bytes, at)));
    out += instead.empty() ? bytes.substr(start, at - start) : instead;
    check_length(out.size());
  }
  return text.respelled(out.append(quote));
}

Text python_string(Text const& text) {
  auto const has = [&](char quote) { return text.view().find(quote) != std::string_view::npos; };
  std::string const quote = has('\'') && !has('"') ? "\"" : "'";
  return with_escapes(text, quote, [&](std::uint32_t character) -> std::string {
    if (character == '\\' || std::cmp_equal(character, +quote[0])) {
      return {'\\', static_cast<char>(character)};
    }
    if (is_printable(character)) return {};
    if (character == '\n') return "\\n";
    if (character == '\r') return "\\r";
    if (character == '\t') return "\\t";
    if (character < 0x100) return fmt::format("\\x{:02x}", character);
    if (character < 0x10000) return fmt::format("\\u{:04x}", character);
    return fmt::format("\\U{:08x}", character);
  });
}

Text json_string(Text const& text, bool only_ascii) {
  return with_escapes(text, "\"", [&](std::uint32_t character) -> std::string {
    bool const plain = character >= ' ' && character != '"' && character != '\\';
    if (plain && (character < 0x7F || !only_ascii)) return {};
    if (character >= 0x10000) {
      return fmt::format("\\u{:04x}\\u{:04x}", 0xD7C0 + (character >> 10),
                         0xDC00 + (character & 0x3FF));
    }
    auto const short_form = std::u32string_view(U"\"\\\n\r\t\b\f").find(character);
    if (short_form == std::u32string_view::npos) return fmt::format("\\u{:04x}", character);
    return {'\\', "\"\\nrtbf"[short_form]};
  });
}

/// Python's `repr`.
void append_literal(Text& out, Object const& object) {
  spend(step_cost);
  char const* separator = "";
  auto const* const list = object.list();
  if (object.is<Text>()) {
    out += python_string(object.text());
  } else if (object.is<Undefined>()) {
    out += "Undefined";
  } else if (object.is<None>()) {
    out += Text("None", object.source);
  } else if (object.is<bool>()) {
    out += Text(is_true(object) ? "True" : "False", object.source);
  } else if (object.is_number()) {
    out += Text(object.is<double>() ? real_text(object.number()) : std::to_string(object.integer()),
                object.source);
  } else if (object.is_sequence()) {
    bool const tuple = list->kind == List::Kind::tuple;
    out += tuple ? "(" : "[";
    for (auto const& item : list->items)
      append_literal(out += std::exchange(separator, ", "), item);
    out += !tuple ? "]" : list->items.size() == 1 ? ",)" : ")";
  } else if (object.dict() != nullptr) {
    out += "{";
    for (auto const& [key, value] : object.dict()->entries) {
      append_literal(out += std::exchange(separator, ", "), key);
      append_literal(out += ": ", value);
    }
    out += "}";
  } else {
    fail("prints " + (list != nullptr ? "a generator or a view" : describe(object)));
  }
}

Text json_scalar(Object const& object) {
  if (object.is<None>()) return Text("null", object.source);
  if (object.is<bool>()) return Text(is_true(object) ? "true" : "false", object.source);
  if (!object.is_number()) fail("asks for the JSON of " + describe(object));
  if (std::isnan(object.number())) return Text("NaN");
  if (std::isinf(object.number())) return Text(object.number() > 0 ? "Infinity" : "-Infinity");
  return to_text(object);
}

void append_json(Text& out, Object const& object, JsonStyle const& style, int level) {
  spend(step_cost);
  auto const break_line = [&](int indents) {
    if (!style.indent) return;
    out += "\n";
    for (int i = 0; i < indents; ++i) out += *style.indent;
  };
  auto const append_parts = [&](char const* open, auto const& parts, char const* close,
                                auto const& append_part) {
    out += open;
    for (auto const& part : parts) {
      if (&part != &parts.front()) out += style.after_item;
      break_line(level + 1);
      append_part(part);
    }
    if (!parts.empty()) break_line(level);
    out += close;
  };
  auto const append_inner = [&](Object const& part) { append_json(out, part, style, level + 1); };
  if (object.dict() != nullptr) {
    auto entries = object.dict()->entries;
    if (style.sorted) {
      std::stable_sort(entries.begin(), entries.end(),
                       [](auto const& a, auto const& b) { return less(a.first, b.first); });
    }
    append_parts("{", entries, "}", [&](std::pair<Object, Object> const& entry) {
      append_inner(entry.first.is<Text>() ? entry.first : json_scalar(entry.first));
      out += style.after_key;
      append_inner(entry.second);
    });
  } else if (object.is_sequence()) {
    append_parts("[", object.list()->items, "]", append_inner);
  } else {
    out += object.is<Text>() ? json_string(object.text(), style.only_ascii) : json_scalar(object);
  }
}

[[noreturn]] void refuse_format(std::string_view field) {
  field = field.substr(0, 20);
  fail(fmt::format("uses the format '{}', which Keel does not have",
                   field.substr(0, whole_characters(field))));
}

}  // namespace

Text to_text(Object const& object) {
  if (object.is<Text>()) return object.text();
  Text out;
  if (!object.is<Undefined>()) append_literal(out, object);
  return out;
}

Text to_json(Object const& object, JsonStyle const& style) {
  Text out;
  append_json(out, object, style, 0);
  return out;
}

Object escaped(Object const& object) {
  if (object.markup) return object;
  Object result = with_escapes(to_text(object), "", [](std::uint32_t character) -> std::string {
    switch (character) {
      case '&': return "&amp;";
      case '<': return "&lt;";
      case '>': return "&gt;";
      case '\'': return "&#39;";
      case '"': return "&#34;";
      default: return {};
    }
  });
  result.markup = true;
  return result;
}

Text percent_format(Text const& pattern, Object const& values) {
  bool const several = values.list() != nullptr && values.list()->kind == List::Kind::tuple;
  auto const items = several ? values.list()->items : Object::Items{values};
  auto const bytes = pattern.view();
  Text out;
  std::size_t used = 0;
  std::size_t at = 0;
  for (auto sign = bytes.find('%'); sign != std::string_view::npos; sign = bytes.find('%', at)) {
    out += pattern.part(at, sign);
    auto const field = bytes.substr(sign, 2);
    at = sign + 2;
    if (field == "%%") {
      out += "%";
      continue;
    }
    if (used == items.size()) fail("has too few values for a format");
    auto const& item = items[used++];
    if (field == "%s" || (field == "%d" && item.is<std::int64_t>())) {
      out += to_text(item);
    } else if (field == "%r") {
      append_literal(out, item);
    } else {
      refuse_format(bytes.substr(sign, 5));
    }
  }
  if (used < items.size()) fail("has too many values for a format");
  return out += pattern.part(at, bytes.size());
}

Text brace_format(Text const& pattern, Arguments const& arguments) {
  auto const bytes = pattern.view();
  Text out;
  std::size_t unnumbered = 0;
  auto const value_of = [&](std::string_view name) -> Object const& {
    for (auto const& argument : arguments.named) {
      if (argument.first == name) return argument.second;
    }
    bool const numbered = name.size() == 1 && name[0] >= '0' && name[0] <= '9';
    if (!numbered && !name.empty()) refuse_format(name);
    std::size_t const index = numbered ? name[0] - '0' : unnumbered++;
    if (index >= arguments.positional.size()) fail("has too few values for a format");
    return arguments.positional[index];
  };
  std::size_t at = 0;
  for (auto open = bytes.find_first_of("{}"); open != std::string_view::npos;
       open = bytes.find_first_of("{}", at)) {
    out += pattern.part(at, open);
    if (bytes.substr(open + 1).starts_with(bytes[open])) {
      out += bytes.substr(open, 1);
      at = open + 2;
      continue;
    }
    auto const close = bytes.find('}', open);
    if (close == open || close == std::string_view::npos) refuse_format(bytes.substr(open));
    out += to_text(value_of(bytes.substr(open + 1, close - open - 1)));
    at = close + 1;
  }
  return out += pattern.part(at, bytes.size());
}

}  // namespace keel::jinja
