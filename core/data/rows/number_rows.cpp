#include "data/rows/number_rows.hpp"

#include <algorithm>

#include "data/rows/class_names.hpp"

namespace keel {
namespace {

using Use = ModelInput::Use;
using Numbers = std::vector<double>;

Numbers const& aligned(DataRow const& row, char const* name, std::size_t length) {
  auto const& field = row.numbers(name);
  if (field.numbers.size() == length) return field.numbers;
  throw InputError(row.where(),
                   fmt::format("\"{}\" has {} positions and the ids have {}; they have "
                               "to be aligned.",
                               field.column, field.numbers.size(), length));
}

bool drops_padding(DataRow const& row, ModelInputs const& inputs) {
  return inputs.is_language_model() && inputs.find(Use::attention_mask) < 0 &&
         row.has("attention_mask");
}

/// Whether labels that the row gives leave out all that its mask does.
bool labels_follow(RowField const& mask, Words const& labels) {
  if (!mask.numeric || mask.numbers.size() != labels.size()) return false;
  for (std::size_t i = 1; i < labels.size(); ++i) {
    if (mask.numbers[i] != 1 && labels[i] != ignored_label) return false;
  }
  return true;
}

/// Ticks off the fields that say no more than the model's inputs do.
void tick_redundant_fields(DataRow const& row, std::optional<Words> const& labels) {
  auto const* const types = row.find("token_type_ids");
  if (types != nullptr && std::ranges::count(types->numbers, 0) == std::ssize(types->numbers))
    row.tick("token_type_ids");
  for (auto const* name : {"completion_mask", "assistant_masks", "loss_mask"}) {
    if (labels && row.has(name) && labels_follow(*row.find(name), *labels)) row.tick(name);
  }
}

/// As in TRL, labels that the row gives are left as they are.
void apply_loss_masks(DataRow const& row, ModelInputs const& inputs, IgnoredFields const& ignored,
                      Words const& ids, std::optional<Words>& labels) {
  if (labels || inputs.task != Task::causal_lm) return;
  for (auto const* name : {"completion_mask", "assistant_masks"}) {
    if (!row.has(name) || ignored.contains(name)) continue;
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

/// Of "label" and "labels", the one that is not read is passed over if it says the same, or if
/// data.columns has chosen the other.
void tick_other_label(DataRow const& row, RowField const& read) {
  auto const* const other = row.find(read.name == "labels" ? "label" : "labels");
  if (other == nullptr) return;
  other->used |= read.mapped || (other->numbers == read.numbers && other->text == read.text);
}

/// Of the tokens that are not padding.
Numbers given_positions(DataRow const& row, std::size_t length) {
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
Words document_starts(DataRow const& row, ModelInputs const& inputs, std::size_t length) {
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

/// A language model that takes no mask must not see the padding that the row's mask marks.
void drop_masked_positions(DataRow const& row, ModelInputs const& inputs, Example& example) {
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

}  // namespace

/// Data sets say "label" where models say "labels". A class is no label for a sequence, though.
std::string field_for(DataRow const& row, ModelInput const& input) {
  if (input.name != "labels" || (row.has("labels") && !row.is_mapped("label"))) return input.name;
  bool const fits = input.shape.empty() || (row.has("label") && !row.find("label")->shape.empty());
  return fits ? "label" : input.name;
}

Words read_input(DataRow const& row, ModelInputs const& inputs, ModelInput const& input,
                 std::vector<std::string> const& classes) {
  auto const name = field_for(row, input);
  if (auto const* const label = input.name == "labels" ? row.find(name) : nullptr) {
    tick_other_label(row, *label);
    if (auto const number =
            input.shape.empty() ? class_number(row, *label, classes) : std::nullopt) {
      row.tick(name);
      return checked_words(row, "the number of this class", Words{*number}, input);
    }
  }
  auto const& field = row.numbers(name);
  if (auto const misfit = inputs.misfit(input, field.shape); !misfit.empty()) {
    throw InputError(row.where(), fmt::format("\"{}\" {}.", field.column, misfit));
  }
  return checked_words(row, '"' + field.column + '"', field.numbers, input);
}

void apply_side_fields(DataRow const& row, ModelInputs const& inputs, IgnoredFields const& ignored,
                       Example& example) {
  if (inputs.task == Task::generic) return;
  auto& ids = example[inputs.find(Use::ids)];
  if (!ids) return;
  auto starts = document_starts(row, inputs, ids->size());
  int const labels = inputs.derived_labels();
  if (labels >= 0) apply_loss_masks(row, inputs, ignored, *ids, example[labels]);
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

}  // namespace keel
