#include "data/rows/row_encoder.hpp"

#include <fmt/core.h>

#include <algorithm>

#include "data/rows/conversation_rows.hpp"
#include "data/rows/number_rows.hpp"
#include "data/sources/text_stream.hpp"

namespace keel {
namespace {

using Use = ModelInput::Use;

/// Shortens the longer text first, as the reference does.
void fit_pair(Tokens& first, Tokens& second, std::size_t room, bool from_left) {
  auto const cut = [&](Tokens& ids, std::size_t most) {
    auto const excess = static_cast<std::ptrdiff_t>(ids.size() - std::min(ids.size(), most));
    auto const start = from_left ? ids.begin() : ids.end() - excess;
    ids.erase(start, start + excess);
  };
  auto& shorter = first.size() > second.size() ? second : first;
  auto& longer = first.size() > second.size() ? first : second;
  cut(shorter, room / 2);
  cut(longer, room - shorter.size());
}

}  // namespace

RowEncoder::RowEncoder(SourceContext const& context)
    : inputs_(context.inputs),
      tokenizer_(context.tokenizer),
      data_(context.data),
      options_(context.options),
      ignored_(context.data.ignore),
      end_of_text_(end_of_text(context.tokenizer)) {}

EncodedRow RowEncoder::encode(DataRow const& row) const {
  auto const form = form_of(row, inputs_);
  bool const has_ids = form == RowForm::numbers;
  std::string tokenized;
  auto encoded = has_ids ? from_numbers(row) : from_text(row, form, tokenized);
  complete(row, encoded);
  if (inputs_.labelled) {
    refuse_unused_fields(row, ignored_, has_ids ? search_in_ids(row) : search_in(tokenized));
  }
  encoded.packed = encoded.example.size() > inputs_.all.size();
  encoded.conversation = is_conversation(row, form);
  return encoded;
}

/// A data set that was tokenized often keeps its texts. Decoding loses what normalizing did, so
/// the text that is sought takes the same way.
TokenSearch RowEncoder::search_in_ids(DataRow const& row) const {
  struct Decoded {
    std::string text;
    TokenSearch search;
  };
  return [this, &row, decoded = std::shared_ptr<Decoded>()](std::string_view text) mutable {
    if (inputs_.task == Task::generic || !options_.text_objection.empty()) return false;
    if (!decoded) {
      Tokens ids;
      for (double const id : row.numbers(inputs_.all[inputs_.find(Use::ids)].name).numbers) {
        if (id >= 0 && id < static_cast<double>(tokenizer_.vocab_size()))
          ids.push_back(static_cast<Token>(id));
      }
      decoded = std::make_shared<Decoded>(Decoded{tokenizer_.decode(ids), {}});
      decoded->search = search_in(decoded->text);
    }
    if (decoded->search(text)) return true;
    auto const normalized = trimmed(tokenizer_.decode(encode_text(row, std::string(text))));
    return !normalized.empty() && decoded->search(normalized);
  };
}

/// Reads the inputs that the row's form does not give, cuts all to length, and counts.
void RowEncoder::complete(DataRow const& row, EncodedRow& encoded) const {
  std::int64_t longest = 0;
  for (std::size_t i = 0; i < inputs_.all.size(); ++i) {
    auto const& input = inputs_.all[i];
    auto& words = encoded.example[i];
    if (!words && inputs_.required(input))
      words = read_input(row, inputs_, input, options_.classes);
    if (!words) continue;
    if (input.sequence) longest = std::max(longest, std::ssize(*words) / input.width());
    words->resize(std::min(std::ssize(*words), elements(input.shape)));
    if (input.use != Use::labels) continue;
    encoded.counted_labels =
        encoded.counted_labels.value_or(0) + inputs_.counted_labels(input, *words);
  }
  int const derived = inputs_.derived_labels();
  if (derived >= 0 && !encoded.example[derived]) {
    encoded.counted_labels.reset();
    if (inputs_.task == Task::causal_lm)
      encoded.counted_labels = std::min(longest, inputs_.seq) - 1;
  }
  encoded.length = longest + encoded.cut_tokens;
  encoded.cut_tokens = std::max<std::int64_t>(encoded.length - inputs_.seq, 0);
}

EncodedRow RowEncoder::from_numbers(DataRow const& row) const {
  Example example(inputs_.all.size());
  ModelInput const* first_sequence = nullptr;
  std::int64_t length = 0;
  for (std::size_t i = 0; i < example.size(); ++i) {
    auto const& input = inputs_.all[i];
    auto const name = field_for(row, input);
    if (input.use == Use::labels && !inputs_.labelled) continue;
    if (!row.has(name) && !inputs_.required(input)) continue;
    auto words = read_input(row, inputs_, input, options_.classes);
    if (input.sequence) {
      auto const own = std::ssize(words) / input.width();
      if (first_sequence != nullptr && own != length) {
        throw InputError(
            row.where(),
            fmt::format(R"("{}" has {} positions and "{}" has {}; they have to be aligned.)",
                        first_sequence->name, length, name, own));
      }
      first_sequence = &input;
      length = own;
    }
    example[i] = std::move(words);
  }
  apply_side_fields(row, inputs_, ignored_, example);
  return {std::move(example)};
}

EncodedRow RowEncoder::from_text(DataRow const& row, RowForm form, std::string& tokenized) const {
  if (!options_.text_objection.empty()) throw InputError(row.where(), options_.text_objection);
  if (form == RowForm::text && !inputs_.is_language_model())
    return from_labelled_text(row, tokenized);
  if (form == RowForm::text) {
    throw InputError(row.where(),
                     "this row is plain \"text\", but the first is one whole example. Keep the two "
                     "kinds in separate files, and mix them with weights.");
  }
  if (!is_conversation(row, form)) return from_completion(row, tokenized);
  auto tokens = conversation(row, form);
  tokenized = std::move(tokens.text);
  return from_labelled_ids(row, tokens);
}

Tokens RowEncoder::encode_text(DataRow const& row, std::string const& text) const {
  try {
    return tokenizer_.encode(text);
  } catch (InputError const& error) {
    throw InputError(row.where(), error.what());
  }
}

Words RowEncoder::checked_ids(DataRow const& row, Tokens const& ids) const {
  try {
    check_vocabulary(ids, tokenizer_,
                     inputs_.all[inputs_.find(Use::ids)].limit.value_or(tokenizer_.vocab_size()));
  } catch (InputError const& error) {
    throw InputError(row.where(), error.what());
  }
  return ids;
}

EncodedRow RowEncoder::from_labelled_text(DataRow const& row, std::string& tokenized) const {
  tokenized = row.text("text");
  auto first = encode_text(row, tokenized);
  bool const paired = row.is_filled("text_pair");
  if (paired) tokenized += "\n" + row.text("text_pair");
  auto second = paired ? encode_text(row, row.text("text_pair")) : Tokens();
  Tokens const none;
  auto const room = inputs_.seq - std::ssize(tokenizer_.frame(none, paired ? &none : nullptr).ids);
  if (room < 1) {
    throw InputError(
        row.where(),
        fmt::format("data.seq_len is {}, which the special tokens alone fill. Raise it.",
                    inputs_.seq));
  }
  EncodedRow encoded{.example = Example(inputs_.all.size()), .paired = paired};
  encoded.cut_tokens = std::max<std::int64_t>(std::ssize(first) + std::ssize(second) - room, 0);
  if (encoded.cut_tokens > 0) fit_pair(first, second, room, tokenizer_.truncates_left());
  auto const framed = tokenizer_.frame(first, paired ? &second : nullptr);
  if (framed.ids.empty() && inputs_.labelled)
    throw InputError(row.where(), "\"text\" has no tokens.");
  for (std::size_t i = 0; i < inputs_.all.size(); ++i) {
    auto const& input = inputs_.all[i];
    auto& words = encoded.example[i];
    if (input.use == Use::ids) words = checked_ids(row, framed.ids);
    if (input.use == Use::token_types)
      words = checked_words(row, "the token types", framed.types, input);
  }
  return encoded;
}

EncodedRow RowEncoder::from_labelled_ids(DataRow const& row, LabelledTokens const& tokens) const {
  if (tokens.ids.empty()) throw InputError(row.where(), "this row has no tokens.");
  Example example(inputs_.all.size());
  example[inputs_.find(Use::ids)] = checked_ids(row, tokens.ids);
  if (int const index = inputs_.derived_labels(); index >= 0) {
    auto labels = tokens.ids;
    for (std::size_t i = 0; i < labels.size(); ++i) {
      if (!tokens.counted[i]) labels[i] = ignored_label;
    }
    example[index] = std::move(labels);
  }
  return {std::move(example)};
}

/// As in TRL, the loss starts where the whole parts from the prompt's own tokens.
EncodedRow RowEncoder::from_completion(DataRow const& row, std::string& tokenized) const {
  auto const& prompt = row.text("prompt");
  auto answer = row.text("completion");
  // Without it, the model would never learn to stop.
  if (!answer.ends_with(end_of_text_)) answer += end_of_text_;
  auto const own = encode_text(row, prompt);
  LabelledTokens tokens;
  tokenized = prompt + answer;
  auto const whole = encode_text(row, tokenized);
  auto const start = tokenizer_.frame(own).ids;
  auto const ids = tokenizer_.frame(whole).ids;
  auto const parting = std::mismatch(ids.begin(), ids.end(), start.begin(), start.end()).first;
  tokens.append({ids.begin(), parting}, false);
  tokens.append({parting, ids.end()}, true);
  auto encoded = from_labelled_ids(row, tokens);
  encoded.merged_prompt =
      std::mismatch(own.begin(), own.end(), whole.begin(), whole.end()).first != own.end();
  return encoded;
}

LabelledTokens RowEncoder::conversation(DataRow const& row, RowForm form) const {
  auto const fields = conversation_fields(row, form, ignored_);
  try {
    auto const turns = conversation_in(fields, ignored_);
    auto const& chat = [&]() -> ChatFormat const& {
      std::lock_guard const lock(chat_mutex_);
      return chat_ ? *chat_
                   : chat_.emplace(tokenizer_, data_.chat_format, data_.date,
                                   data_.chat_template_kwargs);
    }();
    return chat.encode(turns, ignored_);
  } catch (InputError const& error) {
    throw InputError(row.where(), error.what());
  }
}

}  // namespace keel
