#include "data/files/json_walk.hpp"

#include <fmt/core.h>

#include <algorithm>
#include <limits>
#include <nlohmann/json.hpp>
#include <vector>

namespace keel {
namespace {

using Kind = Value::Kind;

/// Drops the library's own prefix, and its echo of the input, which may be huge.
std::string cause_of(std::string message) {
  for (std::string_view const marker : {"] ", " - "}) {
    if (auto const at = message.find(marker); at != std::string::npos) {
      message.erase(0, at + marker.size());
    }
  }
  return message.substr(0, std::min<std::size_t>(message.find("; last read"), 200));
}

/// A little of the line around a place, safe to print.
std::string excerpt(std::string_view text, std::size_t at) {
  constexpr std::size_t reach = 16;
  at = std::min(at, text.size());
  auto const line = at == 0 ? 0 : text.rfind('\n', at - 1) + 1;
  auto const begin = std::max(line, at - std::min(at, reach));
  std::string part(text.substr(begin, std::min(text.find('\n', at), at + reach) - begin));
  std::replace_if(
      part.begin(), part.end(), [](char byte) { return byte < ' ' || byte > '~'; }, '?');
  return part;
}

/// The event handler that nlohmann::json::sax_parse expects.
class Walker {
 public:
  Walker(std::string_view text, Position const& start, JsonVisitor& visitor)
      : text_(text), start_(start), visitor_(visitor) {}

  bool null() { return visit({}); }
  bool boolean(bool value) { return visit({Kind::boolean, value, value ? 1.0 : 0.0}); }
  bool number_integer(std::int64_t value) {
    return visit({Kind::integer, value, static_cast<double>(value)});
  }
  bool number_unsigned(std::uint64_t value) {
    if (value > std::numeric_limits<std::int64_t>::max()) {
      return visit({Kind::number, 0, static_cast<double>(value)});
    }
    return number_integer(static_cast<std::int64_t>(value));
  }
  bool number_float(double value, std::string const&) { return visit({Kind::number, 0, value}); }
  bool string(std::string const& value) { return visit({Kind::text, 0, 0, value}); }
  bool binary(nlohmann::json::binary_t const&) { return false; }
  bool start_object(std::size_t) { return open(Kind::map); }
  bool start_array(std::size_t) { return open(Kind::list); }
  bool end_object() { return close(); }
  bool end_array() { return close(); }
  bool key(std::string const& name) {
    path_.back().key = name;
    return true;
  }

  bool parse_error(std::size_t read, std::string const&, nlohmann::json::exception const& error) {
    auto const before = text_.substr(0, std::max<std::size_t>(read, 1) - 1);
    Position where = start_;
    where.line = std::max(where.line, 1) + std::count(before.begin(), before.end(), '\n');
    auto const newline = before.rfind('\n');
    where.column = newline == std::string_view::npos ? std::max(where.column, 1) + before.size()
                                                     : before.size() - newline;
    throw InputError(where, fmt::format("not valid JSON: {}, near `{}`.", cause_of(error.what()),
                                        excerpt(text_, before.size())));
  }

 private:
  bool visit(JsonItem const& item) {
    if (!path_.empty()) ++path_.back().index;
    visitor_.item(path_, item);
    return true;
  }

  bool open(Kind kind) {
    if (path_.size() == max_json_depth) {
      throw InputError(start_, fmt::format("JSON is nested more than {} deep.", max_json_depth));
    }
    visit({kind});
    path_.push_back({kind == Kind::list, -1, {}});
    return true;
  }

  bool close() {
    path_.pop_back();
    visitor_.close(path_);
    return true;
  }

  std::string_view text_;
  Position const& start_;
  JsonVisitor& visitor_;
  std::vector<JsonStep> path_;
};

}  // namespace

void walk_json(std::string_view text, Position const& start, JsonVisitor& visitor) {
  Walker walker(text, start, visitor);
  // The library takes a NUL for the end, and would drop what follows without a word.
  if (text.find('\0') != std::string_view::npos) {
    throw InputError(start, "not valid JSON: it holds a NUL byte.");
  }
  nlohmann::json::sax_parse(text.data(), text.data() + text.size(), &walker);
}

std::string describe_json(Value::Kind kind) {
  switch (kind) {
    case Kind::null: return "null";
    case Kind::boolean: return "true or false";
    case Kind::integer:
    case Kind::number: return "a number";
    case Kind::text: return "a string";
    case Kind::list: return "a list";
    case Kind::map: break;
  }
  return "an object";
}

}  // namespace keel
