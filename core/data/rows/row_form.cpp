#include "data/rows/row_form.hpp"

#include <fmt/core.h>

#include <algorithm>

#include "base/suggest.hpp"
#include "data/files/row_reader.hpp"

namespace keel {
namespace {

using Use = ModelInput::Use;

std::string usable_forms(ModelInputs const& inputs) {
  std::vector<std::string> names;
  for (auto const& input : inputs.all) {
    if (inputs.required(input)) names.push_back('"' + input.name + '"');
  }
  auto arrays = listing(names, "and");
  switch (inputs.task) {
    case Task::causal_lm:
      return R"("text"; "prompt" and "completion"; "messages"; "conversations"; "instruction" )"
             R"(and "output"; or )" +
             arrays;
    case Task::masked_lm: return R"("text", or )" + arrays;
    case Task::classification: return R"("text" and "label", or )" + arrays;
    case Task::generic: break;
  }
  return arrays;
}

std::vector<std::string> known_fields(ModelInputs const& inputs) {
  std::vector<std::string> fields = {
      "text",        "text_pair",       "label",           "prompt",         "completion",
      "messages",    "conversations",   "tools",           "documents",      "chat_template_kwargs",
      "instruction", "input",           "output",          "system",         "history",
      "seq_lengths", "completion_mask", "assistant_masks", "attention_mask", "position_ids",
      "loss_mask"};
  for (auto const& input : inputs.all) {
    if (std::count(fields.begin(), fields.end(), input.name) == 0) fields.push_back(input.name);
  }
  return fields;
}

}  // namespace

RowForm form_of(DataRow const& row, ModelInputs const& inputs) {
  if (inputs.task == Task::generic) return RowForm::numbers;
  struct Candidate {
    RowForm form;
    bool fits;
    bool asked_for;
  };
  auto const by = [&](RowForm form, bool suits, std::string const& field, char const* other = "") {
    return Candidate{form, suits && row.has(field), row.is_mapped(field) || row.is_mapped(other)};
  };
  bool const causal = inputs.task == Task::causal_lm;
  Candidate const candidates[] = {
      by(RowForm::numbers, true, inputs.all[inputs.find(Use::ids)].name),
      by(RowForm::messages, causal, "messages"),
      by(RowForm::completion, causal && (row.has("prompt") || !row.has("text")), "completion",
         "prompt"),
      by(RowForm::text, true, "text"),
      by(RowForm::sharegpt, causal, "conversations"),
      by(RowForm::alpaca, causal, "instruction", "output")};
  for (auto const& candidate : candidates) {
    if (candidate.fits && candidate.asked_for) return candidate.form;
  }
  for (auto const& candidate : candidates) {
    if (candidate.fits) return candidate.form;
  }
  throw InputError(row.where(),
                   fmt::format("this row has no form that the model can use: {}. It needs {}. For "
                               "other names, set data.columns, as in {{text: sentence}}.",
                               row.describe_fields(), usable_forms(inputs)));
}

void check_columns(Value const& columns, Paths const& files, ModelInputs const& inputs) {
  auto const fields = known_fields(inputs);
  for (auto const& [field, column] : columns.entries()) {
    if (std::count(fields.begin(), fields.end(), field) > 0) continue;
    throw InputError(column.key_position(),
                     fmt::format("data.columns: Keel has no field '{}'. Its own name comes first, "
                                 "and then the file's.{}",
                                 field, suggest(field, fields)));
  }
  auto unseen = keys_of(columns.entries());
  std::string first_row = "there are no rows";
  for (auto const& file : files) {
    if (unseen.empty() || kind_of(file) != FileKind::rows) continue;
    auto const reader = open_rows(file);
    bool first = true;
    for (auto raw = reader->next(); raw && !unseen.empty(); raw = reader->next()) {
      DataRow const row(std::move(*raw), columns);
      if (std::exchange(first, false))
        first_row = to_string(row.where()) + ": " + row.describe_fields();
      std::erase_if(unseen, [&](auto const& field) { return row.is_mapped(field); });
      if (row.in_table()) break;
    }
  }
  if (unseen.empty()) return;
  auto const& column = columns[unseen.front()];
  throw InputError(column.position(), fmt::format("data.columns.{}: no row has \"{}\" ({}).",
                                                  unseen.front(), column.text(), first_row));
}

}  // namespace keel
