#include "spec/json.hpp"

#include <fmt/core.h>

#include <algorithm>
#include <cmath>
#include <limits>
#include <nlohmann/json.hpp>
#include <set>
#include <sstream>

#include "base/text_file.hpp"
#include "base/values.hpp"

namespace keel {
namespace {

constexpr std::size_t most_json_levels = 64;
constexpr std::int64_t most_json_bytes = 64 << 20;

/// Takes nlohmann's events. They carry no positions, so it watches how far the stream was read.
class JsonBuilder {
 public:
  JsonBuilder(std::string_view text, std::string name)
      : text_(text), stream_(std::string(text)), name_(std::move(name)) {}

  Value parse() {
    nlohmann::json::sax_parse(stream_, this);
    return root_;
  }

  bool null() { return add({}); }
  bool boolean(bool value) { return add(value); }
  bool number_integer(std::int64_t value) { return add(value); }
  bool number_float(double value, std::string const& /*text*/) { return add(value); }
  bool string(std::string& value) { return add(std::move(value)); }
  static bool binary(nlohmann::json::binary_t& /*value*/) { return false; }
  bool start_object(std::size_t /*size*/) { return open(true); }
  bool start_array(std::size_t /*size*/) { return open(false); }
  bool end_object() { return close(); }
  bool end_array() { return close(); }

  bool number_unsigned(std::uint64_t value) {
    bool const fits = value <= std::numeric_limits<std::int64_t>::max();
    return fits ? add(static_cast<std::int64_t>(value)) : add(static_cast<double>(value));
  }

  bool key(std::string& key) {
    if (!open_.back().keys.insert(key).second) {
      throw InputError(position(), fmt::format("duplicate key {}.", describe(key)));
    }
    open_.back().entries.emplace_back(std::move(key), Value());
    return true;
  }

  bool parse_error(std::size_t /*offset*/, std::string const& /*token*/,
                   std::exception const& error) {
    std::string_view cause = error.what();
    auto const dash = cause.find(" - ");
    cause.remove_prefix(dash != std::string_view::npos ? dash + 3 : cause.find("] ") + 2);
    throw InputError(
        position(), fmt::format("not valid JSON: {}.", cause.substr(0, cause.find("; last read"))));
  }

 private:
  struct Open {
    Position position;
    bool is_map = false;
    Value::List items = {};
    Value::Map entries = {};
    std::set<std::string> keys = {};
  };

  Position position() {
    // The last character read may be the newline that ended a number.
    auto const read =
        static_cast<std::size_t>(stream_.rdbuf()->pubseekoff(0, std::ios::cur, std::ios::in));
    for (; counted_ + 1 < read; ++counted_) line_ += text_[counted_] == '\n' ? 1 : 0;
    return {name_, line_};
  }

  bool add(Value const& value) { return place(value.at(position())); }

  bool place(Value value) {
    if (open_.empty()) {
      root_ = std::move(value);
    } else if (open_.back().is_map) {
      open_.back().entries.back().second = std::move(value);
    } else {
      open_.back().items.push_back(std::move(value));
    }
    return true;
  }

  bool open(bool is_map) {
    if (open_.size() == most_json_levels) {
      throw InputError(position(), fmt::format("values nest deeper than the limit of {} levels.",
                                               most_json_levels));
    }
    open_.push_back({position(), is_map});
    return true;
  }

  bool close() {
    auto done = std::move(open_.back());
    open_.pop_back();
    auto const value =
        done.is_map ? Value::map(std::move(done.entries)) : Value::list(std::move(done.items));
    return place(value.at(done.position));
  }

  std::string_view text_;
  std::istringstream stream_;
  std::string name_;
  std::size_t counted_ = 0;
  int line_ = 1;
  Value root_;
  std::vector<Open> open_;
};

bool has_parts(Value const& value) {
  return (value.kind() == Value::Kind::map && !value.entries().empty()) ||
         (value.kind() == Value::Kind::list && !value.items().empty());
}

void append_pretty(std::string& out, Value const& value, std::string const& newline) {
  bool const is_list = value.kind() == Value::Kind::list;
  if (!has_parts(value) || (is_list && std::ranges::none_of(value.items(), has_parts))) {
    out += to_string(value);
    return;
  }
  auto const inner = newline + "  ";
  char separator = is_list ? '[' : '{';
  auto const append_part = [&](std::string const& label, Value const& part) {
    out += std::exchange(separator, ',') + inner + label;
    append_pretty(out, part, inner);
  };
  if (is_list) {
    for (auto const& item : value.items()) append_part("", item);
  } else {
    for (auto const& [key, entry] : value.entries())
      append_part(to_string(Value(key)) + ": ", entry);
  }
  out += newline + (is_list ? ']' : '}');
}

}  // namespace

Value parse_json(std::string_view text, std::string const& name) {
  return JsonBuilder(text, name).parse();
}

Value read_json(std::filesystem::path const& file) {
  return parse_json(read_text_file(file, most_json_bytes), file.string());
}

std::string pretty_json(Value const& value) {
  std::string text;
  append_pretty(text, value, "\n");
  return text;
}

std::string as_utf8(std::string const& text) {
  using Json = nlohmann::json;
  return Json::parse(Json(text).dump(-1, ' ', false, Json::error_handler_t::replace))
      .get<std::string>();
}

std::string json_number(double value) {
  return std::isfinite(value) ? fmt::format("{}", value) : "null";
}

}  // namespace keel
