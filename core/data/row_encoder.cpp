#include "data/row_encoder.hpp"

#include <fmt/core.h>

#include <algorithm>

#include "base/suggest.hpp"

namespace keel {
namespace {

using Use = ModelInput::Use;

template <class Numbers>
Words checked_words(JsonRow const& row, std::string const& what, Numbers const& numbers,
                    ModelInput const& input) {
  Words words;
  words.reserve(numbers.size());
  for (auto const number : numbers) {
    if (!input.accepts(number)) {
      auto const place = numbers.size() > 1 ? fmt::format("element {} of ", words.size()) : "";
      throw InputError(row.where, fmt::format("{}{} {}.", place, what, input.objection(number)));
    }
    words.push_back(input.to_word(number));
  }
  return words;
}

Words read_field(JsonRow const& row, std::string const& name, ModelInputs const& inputs,
                 ModelInput const& input) {
  auto const& field = row.numbers(name);
  if (auto const misfit = inputs.misfit(input, field.shape); !misfit.empty()) {
    throw InputError(row.where, fmt::format("\"{}\" {}.", name, misfit));
  }
  return checked_words(row, '"' + name + '"', field.numbers, input);
}

/// Data sets say "label" where models say "labels". A class is no label for a sequence, though.
std::string field_for(JsonRow const& row, ModelInput const& input) {
  if (input.name != "labels" || row.has("labels")) return input.name;
  bool const fits =
      input.shape.empty() || (row.has("label") && !row.fields.at("label").shape.empty());
  return fits ? "label" : input.name;
}

/// Shortens the longer text first, as the reference does.
void fit_pair(Tokens& first, Tokens& second, std::size_t room) {
  auto& shorter = first.size() > second.size() ? second : first;
  auto& longer = first.size() > second.size() ? first : second;
  shorter.resize(std::min(shorter.size(), room / 2));
  longer.resize(std::min(longer.size(), room - shorter.size()));
}

std::string usable_forms(ModelInputs const& inputs) {
  std::vector<std::string> names;
  for (auto const& input : inputs.all) {
    if (inputs.required(input)) names.push_back('"' + input.name + '"');
  }
  auto arrays = listing(names, "and");
  switch (inputs.task) {
    case Task::causal_lm: return R"("text"; "prompt" and "completion"; "messages"; or )" + arrays;
    case Task::masked_lm: return R"("text", or )" + arrays;
    case Task::classification: return R"("text" and "label", or )" + arrays;
    case Task::generic: break;
  }
  return arrays;
}

}  // namespace

RowEncoder::RowEncoder(ModelInputs const& inputs, Tokenizer const& tokenizer, Value chat_format)
    : inputs_(inputs), tokenizer_(tokenizer), chat_format_(std::move(chat_format)) {}

RowEncoder::Form RowEncoder::form_of(JsonRow const& row) const {
  if (inputs_.task == Task::generic || row.has(inputs_.all[inputs_.find(Use::ids)].name)) {
    return Form::arrays;
  }
  if (inputs_.task == Task::causal_lm) {
    if (row.has("messages")) return Form::messages;
    if (row.has("completion") && (row.has("prompt") || !row.has("text"))) return Form::completion;
  }
  if (row.has("text")) return inputs_.is_language_model() ? Form::text : Form::labelled_text;
  throw InputError(row.where,
                   fmt::format("this row has no form that the model can use: {}. It needs {}.",
                               row.describe_fields(), usable_forms(inputs_)));
}

EncodedRow RowEncoder::encode(JsonRow const& row) const {
  EncodedRow encoded;
  switch (form_of(row)) {
    case Form::arrays: encoded = from_arrays(row); break;
    case Form::messages: encoded = from_labelled_ids(row, conversation(row)); break;
    case Form::completion: encoded = from_labelled_ids(row, completion(row)); break;
    case Form::labelled_text: encoded = from_labelled_text(row); break;
    case Form::text:
      throw InputError(row.where,
                       "this row is plain \"text\", but the first is one whole example. Keep the "
                       "two kinds in separate runs.");
  }
  for (std::size_t i = 0; i < inputs_.all.size(); ++i) {
    auto const& input = inputs_.all[i];
    auto& words = encoded.example[i];
    if (!words && inputs_.required(input)) words = read_field(row, input.name, inputs_, input);
    if (!words) continue;
    if (std::ssize(*words) > elements(input.shape)) {
      words->resize(elements(input.shape));
      encoded.truncated = true;
    }
    if (input.use != Use::labels) continue;
    auto const first = words->begin() + (inputs_.task == Task::causal_lm && input.sequence ? 1 : 0);
    encoded.has_labels = std::count(first, words->end(), ignored_label) < words->end() - first;
  }
  return encoded;
}

EncodedRow RowEncoder::from_arrays(JsonRow const& row) const {
  Example example(inputs_.all.size());
  ModelInput const* first_sequence = nullptr;
  std::int64_t length = 0;
  for (std::size_t i = 0; i < example.size(); ++i) {
    auto const& input = inputs_.all[i];
    auto const name = field_for(row, input);
    if (!row.has(name) && !inputs_.required(input)) continue;
    auto words = read_field(row, name, inputs_, input);
    if (input.sequence) {
      auto const own = std::ssize(words) / input.width();
      if (first_sequence != nullptr && own != length) {
        throw InputError(
            row.where,
            fmt::format(R"("{}" has {} positions and "{}" has {}; they have to be aligned.)",
                        first_sequence->name, length, name, own));
      }
      first_sequence = &input;
      length = own;
    }
    example[i] = std::move(words);
  }
  if (inputs_.is_language_model() && inputs_.find(Use::attention_mask) < 0 &&
      row.has("attention_mask")) {
    drop_masked_positions(row, example);
  }
  return {std::move(example)};
}

/// A model that takes no mask must not see the padding that the row's mask marks.
void RowEncoder::drop_masked_positions(JsonRow const& row, Example& example) const {
  auto const& mask = row.numbers("attention_mask").numbers;
  for (std::size_t i = 0; i < example.size(); ++i) {
    auto& words = example[i];
    if (!words || !inputs_.all[i].sequence) continue;
    std::size_t const width = inputs_.all[i].width();
    if (words->size() != mask.size() * width) {
      throw InputError(row.where, fmt::format(R"("attention_mask" and "{}" differ in length.)",
                                              inputs_.all[i].name));
    }
    Words kept;
    for (std::size_t at = 0; at < words->size(); ++at) {
      if (mask[at / width] != 0) kept.push_back((*words)[at]);
    }
    if (kept.empty()) throw InputError(row.where, "\"attention_mask\" hides the whole row.");
    words = std::move(kept);
  }
}

Tokens RowEncoder::encode_field(JsonRow const& row, std::string const& name) const {
  auto const& text = row.text(name);
  try {
    return tokenizer_.encode(text);
  } catch (InputError const& error) {
    throw InputError(row.where, error.what());
  }
}

EncodedRow RowEncoder::from_labelled_text(JsonRow const& row) const {
  auto first = encode_field(row, "text");
  bool const paired = row.has("text_pair") && !row.text("text_pair").empty();
  auto second = paired ? encode_field(row, "text_pair") : Tokens();
  Tokens const none;
  auto const room = inputs_.seq - std::ssize(tokenizer_.frame(none, paired ? &none : nullptr).ids);
  if (room < 1) {
    throw InputError(
        row.where, fmt::format("data.seq_len is {}, which the special tokens alone fill. Raise it.",
                               inputs_.seq));
  }
  EncodedRow encoded{Example(inputs_.all.size()), std::ssize(first) + std::ssize(second) > room};
  if (encoded.truncated) fit_pair(first, second, room);
  auto const framed = tokenizer_.frame(first, paired ? &second : nullptr);
  if (framed.ids.empty()) throw InputError(row.where, "\"text\" has no tokens.");
  for (std::size_t i = 0; i < inputs_.all.size(); ++i) {
    auto const& input = inputs_.all[i];
    auto& words = encoded.example[i];
    if (input.use == Use::ids) words = checked_words(row, "the tokens", framed.ids, input);
    if (input.use == Use::token_types)
      words = checked_words(row, "the token types", framed.types, input);
    if (input.use == Use::labels) words = read_field(row, field_for(row, input), inputs_, input);
  }
  return encoded;
}

EncodedRow RowEncoder::from_labelled_ids(JsonRow const& row, LabelledTokens const& tokens) const {
  if (tokens.ids.empty()) throw InputError(row.where, "this row has no tokens.");
  Example example(inputs_.all.size());
  int const ids = inputs_.find(Use::ids);
  example[ids] = checked_words(row, "the tokens", tokens.ids, inputs_.all[ids]);
  if (int const index = inputs_.find(Use::labels); index >= 0) {
    auto labels = tokens.ids;
    for (std::size_t i = 0; i < labels.size(); ++i) {
      if (!tokens.counted[i]) labels[i] = ignored_label;
    }
    example[index] = std::move(labels);
  }
  return {std::move(example)};
}

LabelledTokens RowEncoder::completion(JsonRow const& row) const {
  LabelledTokens tokens;
  tokens.append(start_of_text(tokenizer_, encode_field(row, "prompt")), false);
  auto answer = encode_field(row, "completion");
  // Without it, the model would never learn to stop.
  auto const end = tokenizer_.special("eos");
  if (end && (answer.empty() || answer.back() != *end)) answer.push_back(*end);
  tokens.append(answer, true);
  return tokens;
}

LabelledTokens RowEncoder::conversation(JsonRow const& row) const {
  auto const& messages = row.conversation();
  if (std::none_of(messages.begin(), messages.end(),
                   [](auto const& turn) { return turn.role == "assistant"; })) {
    throw InputError(row.where,
                     "\"messages\" has no turn of the assistant, and so nothing to learn.");
  }
  try {
    auto const& chat = [&]() -> ChatFormat const& {
      std::lock_guard const lock(chat_mutex_);
      return chat_ ? *chat_ : chat_.emplace(tokenizer_, chat_format_);
    }();
    return chat.encode(messages);
  } catch (InputError const& error) {
    throw InputError(row.where, error.what());
  }
}

}  // namespace keel
