#include "data/rows/row_text.hpp"

#include <algorithm>

#include "data/chat.hpp"
#include "data/rows/unused_fields.hpp"

namespace keel {

std::string const& document_text(DataRow const& row, IgnoredFields const& ignored) {
  auto const& text = row.text("text");
  refuse_unused_fields(row, ignored, search_in(text));
  return text;
}

void for_each_text(DataRow const& row, std::function<void(std::string_view)> const& visit) {
  std::function<void(Value const&)> const walk = [&](Value const& value) {
    if (value.kind() == Value::Kind::text) return visit(value.text());
    if (value.kind() == Value::Kind::list) std::ranges::for_each(value.items(), walk);
    if (value.kind() != Value::Kind::map) return;
    visit(ChatFormat::own_characters);
    for (auto const& entry : value.entries()) walk(entry.second);
  };
  bool const is_plain = row.has("text") && !row.has("messages") && !row.has("completion");
  for (auto const& field : row.fields()) {
    bool const is_seen = is_plain ? field.name == "text" || field.name == "text_pair"
                                  : kind_of_field(field.name) >= FieldKind::texts;
    if (!is_seen || !field.layout.empty()) continue;
    visit(field.text);
    if (!is_plain) walk(row.contents(field));
  }
  // These become messages.
  if (!is_plain && (row.has("instruction") || row.has("conversations"))) {
    for (auto const* text : {ChatFormat::own_characters, "user"}) visit(text);
  }
}

}  // namespace keel
