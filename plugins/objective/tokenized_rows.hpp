#pragma once

#include <fmt/core.h>

#include <algorithm>
#include <keel/examples.hpp>
#include <utility>

// Rows that come as ids, with masks, positions and the lengths of packed documents beside them.
namespace keel::objectives {

using Use = InputRole;
using Numbers = std::vector<double>;

inline Numbers const& aligned(DataRow const& row, char const* name, std::size_t length) {
  auto const& field = row.numbers(name);
  if (field.numbers.size() == length) return field.numbers;
  throw InputError(row.where(),
                   fmt::format("\"{}\" has {} positions and the ids have {}; they have "
                               "to be aligned.",
                               field.column, field.numbers.size(), length));
}

inline bool drops_padding(DataRow const& row, ModelInputs const& inputs) {
  return inputs.is_language_model() && inputs.find(Use::attention_mask) < 0 &&
         row.has("attention_mask");
}

/// Whether labels that the row gives leave out all that its mask does.
inline bool labels_follow(RowField const& mask, Words const& labels) {
  if (!mask.numeric || mask.numbers.size() != labels.size()) return false;
  for (std::size_t i = 1; i < labels.size(); ++i) {
    if (mask.numbers[i] != 1 && labels[i] != ignored_label) return false;
  }
  return true;
}

/// Ticks off the fields that say no more than the model's inputs do.
inline void tick_redundant_fields(DataRow const& row, std::optional<Words> const& labels) {
  auto const* const types = row.find("token_type_ids");
  if (types != nullptr && std::ranges::count(types->numbers, 0) == std::ssize(types->numbers))
    row.tick("token_type_ids");
  for (auto const* name : {"completion_mask", "assistant_masks", "loss_mask"}) {
    if (labels && row.has(name) && labels_follow(*row.find(name), *labels)) row.tick(name);
  }
}

/// As in TRL, labels that the row gives are left as they are.
inline void apply_loss_masks(ExampleBuilder const& examples, Words const& ids,
                             std::optional<Words>& labels) {
  if (labels || !examples.inputs().is_causal()) return;
  auto const& row = examples.row();
  for (auto const* name : {"completion_mask", "assistant_masks"}) {
    if (!row.has(name) || examples.ignores(name)) continue;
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
inline Numbers given_positions(DataRow const& row, std::size_t length) {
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
inline Words document_starts(DataRow const& row, ModelInputs const& inputs, std::size_t length) {
  if (!row.has("position_ids") && !row.has("seq_lengths")) return {};
  auto const* const name = row.has("position_ids") ? "position_ids" : "seq_lengths";
  // Transformers keeps documents apart only in a causal model that is given no mask.
  bool const masked = row.has("attention_mask") && row.has("position_ids");
  bool const may_restart = inputs.is_causal() && !masked;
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

/// A language model that takes no mask must not see the padding that the row's mask marks.
inline void drop_masked_positions(DataRow const& row, ModelInputs const& inputs, Example& example) {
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

inline void apply_side_fields(ExampleBuilder const& examples, Example& example) {
  auto const& row = examples.row();
  auto const& inputs = examples.inputs();
  auto& ids = example[inputs.find(Use::ids)];
  if (!ids) return;
  auto starts = document_starts(row, inputs, ids->size());
  int const labels = inputs.derived_labels();
  if (labels >= 0) apply_loss_masks(examples, *ids, example[labels]);
  tick_redundant_fields(row, labels >= 0 ? example[labels] : std::nullopt);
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

inline std::string const& ids_field(ExampleBuilder const& examples) {
  return examples.inputs().all[examples.inputs().find(Use::ids)].name;
}

/// Ids come before text, unless data.columns asks for the text alone.
inline bool prefers_text(DataRow const& row, std::string const& ids) {
  return row.has("text") && (!row.has(ids) || (row.is_mapped("text") && !row.is_mapped(ids)));
}

inline void read_tokenized(ExampleBuilder& examples) {
  auto example = examples.numbers();
  apply_side_fields(examples, example);
  examples.add_inputs(std::move(example));
}

/// `fields`, and those that may stand beside ids.
inline std::vector<std::string> with_side_fields(std::vector<std::string> fields) {
  fields.insert(fields.end(), {"seq_lengths", "completion_mask", "assistant_masks",
                               "attention_mask", "position_ids", "loss_mask"});
  return fields;
}

/// `forms`, and then the inputs that a tokenized row has to give.
inline std::string or_tokenized(std::string forms, ModelInputs const& inputs) {
  char const* separator = " or ";
  for (auto const& input : inputs.all) {
    if (inputs.required(input))
      forms += fmt::format("{}\"{}\"", std::exchange(separator, " and "), input.name);
  }
  return forms;
}

}  // namespace keel::objectives
