#include "data/rows/number_rows.hpp"

#include <algorithm>

#include "base/number.hpp"
#include "base/suggest.hpp"
#include "data/rows/class_names.hpp"

namespace keel {
namespace {

using Use = ModelInput::Use;
using Numbers = std::vector<double>;

std::optional<Words> class_number(JsonRow const& row, RowField const& label,
                                  std::vector<std::string> const& classes) {
  if (label.kind != Value::Kind::text || classes.empty()) return std::nullopt;
  auto const name = class_name_in(row, label);
  auto const found = std::find(classes.begin(), classes.end(), name);
  if (found != classes.end()) return Words{static_cast<std::int32_t>(found - classes.begin())};
  auto const is_word = [](std::string const& known) { return parse_number(known).is_null(); };
  if (label.numeric && std::all_of(classes.begin(), classes.end(), is_word)) return std::nullopt;
  throw InputError(row.where(), fmt::format("\"{}\" is '{:.60}', which is none of the classes.{}",
                                            label.column, name, suggest(name, classes)));
}

Numbers const& aligned(JsonRow const& row, char const* name, std::size_t length) {
  auto const& field = row.numbers(name);
  if (field.numbers.size() == length) return field.numbers;
  throw InputError(row.where(),
                   fmt::format("\"{}\" has {} positions and the ids have {}; they have "
                               "to be aligned.",
                               field.column, field.numbers.size(), length));
}

bool drops_padding(JsonRow const& row, ModelInputs const& inputs) {
  return inputs.is_language_model() && inputs.find(Use::attention_mask) < 0 &&
         row.has("attention_mask");
}

void refuse_foreign_fields(JsonRow const& row, ModelInputs const& inputs) {
  auto const is_input = [&](std::string const& name) {
    return std::any_of(inputs.all.begin(), inputs.all.end(),
                       [&](auto const& input) { return input.name == name; });
  };
  auto const refuse = [&](char const* name, char const* advice) {
    if (!row.is_filled(name) || is_input(name)) return;
    throw InputError(row.where(), fmt::format("the model takes no \"{}\". {}", name, advice));
  };
  refuse("shift_labels", "Give \"labels\" that are aligned with the ids.");
  if (!row.has("labels")) {
    refuse("loss_mask",
           "If it is aligned with the ids, set data.columns.completion_mask=loss_mask.");
  }
  auto const* const types = row.find("token_type_ids");
  if (types != nullptr && inputs.find(Use::token_types) < 0 &&
      std::any_of(types->numbers.begin(), types->numbers.end(),
                  [](double type) { return type != 0; })) {
    refuse("token_type_ids", "Remove them from the rows.");
  }
}

/// As in TRL, labels that the row gives are left as they are.
void apply_loss_masks(JsonRow const& row, ModelInputs const& inputs, Words const& ids,
                      std::optional<Words>& labels) {
  if (labels) return;
  for (auto const* name : {"completion_mask", "assistant_masks"}) {
    if (!row.has(name)) continue;
    if (inputs.task != Task::causal_lm) {
      throw InputError(row.where(), fmt::format("only a causal model takes \"{}\".", name));
    }
    auto const& mask = aligned(row, name, ids.size());
    if (!labels) labels = ids;
    for (std::size_t i = 0; i < mask.size(); ++i) {
      if (mask[i] != 0 && mask[i] != 1) {
        throw InputError(
            row.where(),
            fmt::format("element {} of \"{}\" is {}; it has to be 0 or 1.", i, name, mask[i]));
      }
      if (mask[i] == 0) (*labels)[i] = ignored_label;
    }
  }
  if (!labels || !row.has("attention_mask")) return;
  auto const& seen = aligned(row, "attention_mask", ids.size());
  for (std::size_t i = 0; i < seen.size(); ++i) {
    if (seen[i] == 0) (*labels)[i] = ignored_label;
  }
}

/// Of the tokens that are not padding.
Numbers given_positions(JsonRow const& row, std::size_t length) {
  Numbers positions;
  if (row.has("position_ids")) {
    positions = aligned(row, "position_ids", length);
  } else {
    for (double const document : row.numbers("seq_lengths").numbers) {
      for (int at = 0; at < document && positions.size() <= length; ++at) positions.push_back(at);
    }
    if (positions.size() != length) {
      throw InputError(row.where(),
                       fmt::format("\"seq_lengths\" has to add up to the {} ids.", length));
    }
  }
  if (!row.has("attention_mask")) return positions;
  auto const& seen = aligned(row, "attention_mask", length);
  Numbers kept;
  for (std::size_t i = 0; i < length; ++i) {
    if (seen[i] != 0) kept.push_back(positions[i]);
  }
  return kept;
}

/// Where each document after the first starts.
Words document_starts(JsonRow const& row, ModelInputs const& inputs, std::size_t length) {
  if (!row.has("position_ids") && !row.has("seq_lengths")) return {};
  auto const* const name = row.has("position_ids") ? "position_ids" : "seq_lengths";
  // Transformers keeps documents apart only in a causal model that is given no mask.
  bool const masked = row.has("attention_mask") && row.has("position_ids");
  bool const may_restart = inputs.task == Task::causal_lm && !masked;
  auto const positions = given_positions(row, length);
  Words starts;
  for (std::size_t i = 0; i < positions.size(); ++i) {
    if (positions[i] == (i == 0 ? 0 : positions[i - 1] + 1)) continue;
    if (positions[i] == 0 && may_restart) {
      starts.push_back(static_cast<std::int32_t>(i));
    } else if (inputs.find(Use::positions) < 0 || !row.has("position_ids")) {
      throw InputError(row.where(),
                       fmt::format("\"{}\" gives token {} the position {}, but the model counts "
                                   "from 0. Only a causal model's row without an "
                                   "\"attention_mask\" may start again at 0.",
                                   name, i, positions[i]));
    }
  }
  return starts;
}

}  // namespace

/// Data sets say "label" where models say "labels". A class is no label for a sequence, though.
std::string field_for(JsonRow const& row, ModelInput const& input) {
  if (input.name != "labels" || (row.has("labels") && !row.is_mapped("label"))) return input.name;
  bool const fits = input.shape.empty() || (row.has("label") && !row.find("label")->shape.empty());
  return fits ? "label" : input.name;
}

Words read_input(JsonRow const& row, ModelInputs const& inputs, ModelInput const& input,
                 std::vector<std::string> const& classes) {
  auto const name = field_for(row, input);
  if (input.name == "labels" && input.shape.empty() && row.has(name)) {
    if (auto number = class_number(row, *row.find(name), classes)) {
      return checked_words(row, "the number of this class", *number, input);
    }
  }
  auto const& field = row.numbers(name);
  if (auto const misfit = inputs.misfit(input, field.shape); !misfit.empty()) {
    throw InputError(row.where(), fmt::format("\"{}\" {}.", field.column, misfit));
  }
  return checked_words(row, '"' + field.column + '"', field.numbers, input);
}

void apply_side_fields(JsonRow const& row, ModelInputs const& inputs, Example& example) {
  if (inputs.task == Task::generic) return;
  refuse_foreign_fields(row, inputs);
  auto& ids = example[inputs.find(Use::ids)];
  if (!ids) return;
  auto starts = document_starts(row, inputs, ids->size());
  int const labels = inputs.derived_labels();
  if (labels >= 0) apply_loss_masks(row, inputs, *ids, example[labels]);
  drop_masked_positions(row, inputs, example);
  if (starts.empty()) return;
  if (labels >= 0) {
    // Nothing in a document leads up to its first token. TRL masks it too.
    auto counted = example[labels].value_or(*ids);
    for (auto const start : starts) counted[start] = ignored_label;
    example[labels] = std::move(counted);
  }
  std::erase_if(starts, [&](auto start) { return start >= inputs.seq; });
  example.emplace_back(std::move(starts));
}

void drop_masked_positions(JsonRow const& row, ModelInputs const& inputs, Example& example) {
  if (!drops_padding(row, inputs)) return;
  auto const& mask = row.numbers("attention_mask").numbers;
  for (std::size_t i = 0; i < inputs.all.size(); ++i) {
    auto& words = example[i];
    if (!words || !inputs.all[i].sequence) continue;
    std::size_t const width = inputs.all[i].width();
    if (words->size() != mask.size() * width) {
      throw InputError(row.where(), fmt::format(R"("attention_mask" and "{}" differ in length.)",
                                                inputs.all[i].name));
    }
    Words kept;
    for (std::size_t at = 0; at < words->size(); ++at) {
      if (mask[at / width] != 0) kept.push_back((*words)[at]);
    }
    if (kept.empty()) throw InputError(row.where(), "\"attention_mask\" hides the whole row.");
    words = std::move(kept);
  }
}

}  // namespace keel
