#include "data/files/row_builder.hpp"

#include <fmt/core.h>

#include <optional>

namespace keel {
namespace {

using Kind = Value::Kind;

/// Its letter in RowField::layout, or 0 for an item that cannot be kept there.
char letter_of(JsonItem const& item) {
  constexpr std::int64_t exact = std::int64_t{1} << 53;
  switch (item.kind) {
    case Kind::list: return '[';
    case Kind::boolean: return 'b';
    case Kind::integer: return item.integer >= -exact && item.integer <= exact ? 'i' : '\0';
    case Kind::number: return 'n';
    default: return '\0';
  }
}

/// Nothing unless all numbers lie equally deep, in lists of equal length.
std::optional<Shape> regular_shape(std::string_view layout) {
  Shape shape;
  Shape lengths;  // of the lists that are open
  bool has_numbers = false;
  for (char const letter : layout) {
    if (letter == ']') {
      auto& length = shape[lengths.size() - 1];
      if (length >= 0 && length != lengths.back()) return std::nullopt;
      length = lengths.back();
      lengths.pop_back();
      continue;
    }
    if (!lengths.empty()) ++lengths.back();
    bool const is_innermost = lengths.size() == shape.size();
    if (letter != '[') {
      if (!is_innermost) return std::nullopt;
      has_numbers = true;
      continue;
    }
    if (is_innermost && has_numbers) return std::nullopt;
    if (is_innermost) shape.push_back(-1);
    lengths.push_back(0);
  }
  return shape;
}

}  // namespace

void unfold_numbers(RowField const& field, ValueBuilder& builder) {
  auto number = field.numbers.begin();
  for (char const letter : field.layout) {
    if (letter == ']') {
      builder.end();
    } else if (letter == '[') {
      builder.add({}, {Kind::list});
    } else if (letter == 'n') {
      builder.add({}, {Kind::number, 0, *number++});
    } else {
      auto const kind = letter == 'b' ? Kind::boolean : Kind::integer;
      builder.add({}, {kind, static_cast<std::int64_t>(*number++)});
    }
  }
}

void RowBuilder::item(JsonPath path, JsonItem const& item) {
  if (!path.empty() && !path.back().in_list) name(path.back().key);
  add(item);
}

void RowBuilder::add(JsonItem const& item) {
  if (depth_ == 0 && item.kind != Kind::map) {
    throw InputError(
        where_, fmt::format(R"(this row is {}; it has to be an object, as in {{"text": "..."}}.)",
                            describe_json(item.kind)));
  }
  if (depth_ == 1) start_field(item);
  if (depth_ > 1) add_to_field(item);
  if ((item.kind == Kind::list || item.kind == Kind::map) && ++depth_ > max_json_depth) {
    throw InputError(where_, fmt::format("this row is nested more than {} deep.", max_json_depth));
  }
}

void RowBuilder::start_field(JsonItem const& item) {
  if (item.kind != Kind::null && !columns_.insert(key_).second) {
    throw InputError(where_, fmt::format("this row has \"{:.40}\" twice.", key_));
  }
  if (fields_.size() == max_columns) {
    throw InputError(where_, fmt::format("this row has more than {} fields.", max_columns));
  }
  auto& started = fields_.emplace_back(RowField{key_, item.kind, std::string(item.text)});
  if (item.kind == Kind::list) {
    started.layout = "[";
  } else if (item.kind == Kind::map) {
    tree_.add(key_, item);
  } else if (item.kind != Kind::text && item.kind != Kind::null) {
    tree_.add(key_, item);
    started.tree = tree_.value();
    started.numeric = true;
    started.numbers = {item.number};
  }
}

void RowBuilder::add_to_field(JsonItem const& item) {
  auto& open = field();
  if (!open.layout.empty()) {
    if (char const letter = letter_of(item); letter != 0) {
      open.layout += letter;
      if (letter != '[') open.numbers.push_back(item.number);
      return;
    }
    unfold_numbers(open, tree_);
    open.layout.clear();
    open.numbers.clear();
  }
  tree_.add(key_, item);
}

void RowBuilder::end() {
  if (--depth_ == 0) return;
  auto& open = field();
  if (open.layout.empty()) {
    tree_.end();
    if (depth_ == 1) open.tree = tree_.value();
    return;
  }
  open.layout += ']';
  if (auto shape = depth_ == 1 ? regular_shape(open.layout) : std::nullopt) {
    open.numeric = true;
    open.shape = std::move(*shape);
  }
}

}  // namespace keel
