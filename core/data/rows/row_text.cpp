#include "data/rows/row_text.hpp"

#include "base/values.hpp"
#include "data/chat.hpp"
#include "data/rows/conversation_rows.hpp"
#include "data/rows/unused_fields.hpp"

namespace keel {

std::string const& document_text(DataRow const& row, IgnoredFields const& ignored) {
  auto const& text = row.text("text");
  refuse_unused_fields(row, ignored, search_in(text));
  return text;
}

void for_each_text(DataRow const& row, std::function<void(std::string_view)> const& visit) {
  for (auto const* name : {"text", "text_pair", "prompt", "completion"}) {
    if (row.has(name)) visit(row.find(name)->text);
  }
  std::pair<char const*, RowForm> const forms[] = {{"messages", RowForm::messages},
                                                   {"completion", RowForm::completion},
                                                   {"conversations", RowForm::sharegpt},
                                                   {"instruction", RowForm::alpaca}};
  for (auto const& [field, form] : forms) {
    bool const yields_to_text = form > RowForm::text && row.has("text") && !row.is_mapped(field);
    if (!row.has(field) || yields_to_text || !is_conversation(row, form)) continue;
    visit(ChatFormat::own_characters);
    auto const fields = conversation_fields(row, form, {});
    for (auto const* list : {"messages", "prompt", "completion"}) {
      for (auto const& message : items_of(fields[list])) {
        if (message.kind() != Value::Kind::map) continue;
        visit(unquoted_text(message["role"]));
        for (auto const& part : items_of(message["content"])) {
          visit(unquoted_text(part.kind() == Value::Kind::map ? part["text"] : part));
        }
      }
    }
    return;
  }
}

}  // namespace keel
