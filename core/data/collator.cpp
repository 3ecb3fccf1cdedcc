#include "data/collator.hpp"

#include <algorithm>
#include <cstring>
#include <keel/examples.hpp>
#include <numeric>

#include "data/reference_table.hpp"

namespace keel {
namespace {

using Use = ModelInput::Use;

}  // namespace

Collator::Collator(ModelInputs inputs, Tokenizer tokenizer,
                   std::shared_ptr<ReferenceTable const> reference)
    : inputs_(std::move(inputs)),
      tokenizer_(std::move(tokenizer)),
      reference_(std::move(reference)),
      ids_(inputs_.find(Use::ids)),
      attention_mask_(inputs_.find(Use::attention_mask)) {
  if (ids_ < 0) return;
  auto const limit = inputs_.all[ids_].limit.value_or(tokenizer_.vocab_size());
  auto const special_or = [&](char const* role, std::int64_t fallback) {
    auto const id = tokenizer_.special(role);
    return id && *id < limit ? *id : static_cast<Token>(fallback);
  };
  vocabulary_ = limit;
  pad_token_ = special_or("pad", 0);
  mask_token_ = special_or("mask", limit - 1);  // for bytes 0xFF, which UTF-8 never uses
}

std::int64_t Collator::length_of(Example const& example) const {
  for (std::size_t i = 0; i < inputs_.all.size(); ++i) {
    auto const& input = inputs_.all[i];
    auto const& words = example[i];
    if (input.sequence && words) return std::min(std::ssize(*words) / input.width(), inputs_.seq);
  }
  return 1;
}

Example Collator::labelled(Example example, RandomStream const& random) const {
  int const index = inputs_.derived_labels();
  if (index < 0 || example[index]) return example;
  auto& ids = example[ids_];
  if (!ids) return example;
  auto labels = *ids;
  if (attention_mask_ >= 0) {
    auto const mask = example[attention_mask_].value_or(Words());
    for (std::size_t i = 0; i < mask.size(); ++i) {
      if (mask[i] == 0) labels[i] = ignored_label;
    }
  }
  auto const is_special = [&](Token id) { return tokenizer_.is_special(id); };
  if (auto const& hide = inputs_.task->hide)
    hide({*ids, labels, random, is_special, mask_token_, vocabulary_});
  example[index] = std::move(labels);
  return example;
}

std::vector<std::int64_t> Collator::documents(Example const& example) const {
  std::vector<std::int64_t> lengths;
  if (example.size() > inputs_.all.size()) {
    for (auto const start : example[inputs_.all.size()].value_or(Words())) lengths.push_back(start);
  }
  lengths.push_back(length_of(example));
  std::adjacent_difference(lengths.begin(), lengths.end(), lengths.begin());
  return lengths;
}

void Collator::write_rows(Example const& example, std::int64_t length, Rows rows) const {
  for (std::size_t i = 0; i < inputs_.all.size(); ++i) {
    if (rows[i] == nullptr) continue;
    auto const& input = inputs_.all[i];
    auto words = example[i].value_or(Words());
    if (!example[i] && input.use == Use::attention_mask) words.assign(length, input.to_word(1));
    if (!example[i] && input.use == Use::positions) {
      words.resize(length);
      std::iota(words.begin(), words.end(), 0);
    }
    auto const padding = input.use == Use::labels || input.use == Use::groups ? ignored_label
                         : input.use == Use::ids                              ? pad_token_
                                                                              : 0;
    words.resize(elements(input.shape), padding);
    std::memcpy(rows[i], words.data(), words.size() * sizeof(std::int32_t));
  }
}

std::int64_t Collator::write(Example example, RandomStream const& random, Rows rows) const {
  auto const length = length_of(example);
  example = labelled(std::move(example), random);
  if (int const index = inputs_.find(Use::reference); index >= 0 && reference_) {
    example[index] = reference_->find(ReferenceTable::key_of(example));
    if (!example[index] && reference_->is_complete)
      throw std::runtime_error(
          "the reference model has not scored an example that the run has reached");
  }
  if (int const index = inputs_.derived_labels(); index >= 0 && inputs_.is_causal()) {
    if (auto& labels = example[index]) labels->erase(labels->begin());
  }
  write_rows(example, length, rows);
  if (attention_mask_ < 0) return length;
  auto const& mask = example[attention_mask_];
  return mask ? length - std::count(mask->begin(), mask->begin() + length, 0) : length;
}

}  // namespace keel
