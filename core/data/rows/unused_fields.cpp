#include "data/rows/unused_fields.hpp"

#include <fmt/core.h>

#include <algorithm>
#include <map>

#include "base/suggest.hpp"
#include "data/unicode.hpp"

namespace keel {
namespace {

using Kind = Value::Kind;

std::string_view without_white_space(std::string_view text) {
  text.remove_prefix(after_white_space(text));
  return text.substr(0, before_white_space(text));
}

bool loses_text(Value const& value, FieldKind kind, TokenSearch const& is_in_tokens) {
  if (value.kind() == Kind::text) {
    return is_owed(kind, value.text()) && !is_in_tokens(without_white_space(value.text()));
  }
  if (value.kind() == Kind::list) {
    return std::ranges::any_of(
        value.items(), [&](auto const& item) { return loses_text(item, kind, is_in_tokens); });
  }
  if (value.kind() != Kind::map) return false;
  return std::ranges::any_of(value.entries(), [&](auto const& entry) {
    auto const own = kind_of_field(entry.first);
    // Below a field of content, "name" and "path" name a tool and an image.
    bool const only_labels =
        own == FieldKind::metadata && (kind == FieldKind::unknown || entry.first == "role" ||
                                       entry.first == "from" || entry.first == "type");
    bool const holds_text = own == FieldKind::texts || own == FieldKind::content;
    return !only_labels && loses_text(entry.second, holds_text ? own : kind, is_in_tokens);
  });
}

/// A weight of 1, or a mask that hides nothing, asks for what happens anyway.
bool changes_nothing(RowField const& mark) {
  bool const is_switch = mark.shape.empty() && std::ranges::count(turn_marks, mark.name) > 0;
  double const usual = mark.name == "masked" ? 0 : 1;
  return (is_switch || mark.name == "attention_mask") && mark.numeric &&
         std::ranges::all_of(mark.numbers, [&](double number) { return number == usual; });
}

bool would_be_missed(DataRow const& row, RowField const& field, TokenSearch const& is_in_tokens) {
  auto kind = kind_of_field(field.name);
  if (field.mapped || field.name == "token_type_ids") kind = std::max(kind, FieldKind::content);
  if (kind == FieldKind::metadata) return false;
  if (!field.unreadable.empty()) return kind != FieldKind::unknown;
  if (field.numeric && field.numbers.empty()) return false;
  if (kind == FieldKind::mark) return !changes_nothing(field);
  if (!field.layout.empty() || (field.numeric && !field.classes)) {
    if (kind != FieldKind::content) return false;
    auto const spelling = field.kind == Kind::text ? trimmed(field.text) : to_string(field.tree);
    return !field.layout.empty() || !is_in_tokens(spelling);
  }
  if (field.kind == Kind::text && !loses_text(field.text, kind, is_in_tokens)) return false;
  return loses_text(row.contents(field), kind, is_in_tokens);
}

/// How the field could be used, as a sentence and a space; or nothing.
std::string_view advice_on(std::string const& name) {
  static std::map<std::string, std::string_view> const advice = {
      {"label",
       "A language model does not learn a label; for a classifier, set "
       "model.with.head=classifier. "},
      {"rejected", "To learn a preference between two answers, set objective.name=dpo. "},
      {"shift_labels", "Give \"labels\" that are aligned with the ids. "},
      {"loss_mask",
       "Give a 0 or 1 for each message or, if it is aligned with the ids, set "
       "data.columns.completion_mask=loss_mask. "},
      {"enable_thinking", "Put it into \"chat_template_kwargs\". "},
      {"reasoning_effort", "Put it into \"chat_template_kwargs\". "}};
  if (is_medium(name)) return "The model reads only text. ";
  auto const found = advice.find(usual_name(name));
  return found == advice.end() ? "" : found->second;
}

}  // namespace

void refuse_unused_fields(DataRow const& row, IgnoredFields const& ignored,
                          TokenSearch const& is_in_tokens) {
  std::vector<std::string> columns;
  std::vector<std::string> shown;
  std::string_view advice;
  for (auto const& field : row.fields()) {
    if (field.used || !field.is_filled()) continue;
    if (ignored.contains(field.name) || ignored.contains(field.column)) continue;
    if (!would_be_missed(row, field, is_in_tokens)) continue;
    columns.push_back(field.column);
    shown.push_back(to_string(Value(field.column)));
    if (advice.empty()) advice = advice_on(field.name);
  }
  if (columns.empty()) return;
  if (advice.empty()) advice = "data.columns says which column is which field. ";
  throw InputError(
      row.where(),
      fmt::format("this row has {}, which would go unused. {}To go on without {}, add {}",
                  listing(shown, "and"), advice, columns.size() == 1 ? "it" : "them",
                  ignored.override_with(columns)));
}

}  // namespace keel
