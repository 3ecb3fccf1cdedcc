#include "data/rows/row_encoder.hpp"

#include <fmt/core.h>

#include <algorithm>
#include <cmath>

#include "data/prompts.hpp"
#include "data/rows/class_names.hpp"
#include "data/rows/conversation_rows.hpp"
#include "data/rows/number_rows.hpp"
#include "data/rows/unused_fields.hpp"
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

void Document::cut(std::int64_t length) {
  cut_tokens += std::max<std::int64_t>(std::ssize(ids) - length, 0);
  for (auto* list : {&ids, &types, &groups}) list->resize(std::min(std::ssize(*list), length));
  counted.resize(std::min(std::ssize(counted), length));
}

class RowEncoder::Builder : public ExampleBuilder {
 public:
  Builder(RowEncoder const& encoder, DataRow const& row, RawRow const* next)
      : encoder_(encoder),
        inputs_(encoder.context_.inputs),
        tokenizer_(encoder.context_.tokenizer),
        options_(encoder.context_.options),
        row_(row),
        raw_next_(next) {}

  std::vector<EncodedRow> read() && {
    if (inputs_.takes_streams() && inputs_.reader->is_text(row_, ids_input().name)) {
      fail(
          "this row is plain \"text\", but the first is one whole example. Keep the two kinds in "
          "separate files, and mix them with weights.");
    }
    inputs_.reader != nullptr ? inputs_.reader->read(*this) : add_inputs(numbers());
    if (inputs_.labelled)
      refuse_unused_fields(row_, encoder_.ignored_,
                           has_ids_ ? search_in_ids() : search_in(tokenized_));
    return std::move(examples_);
  }

  DataRow const& row() const override { return row_; }
  ModelInputs const& inputs() const override { return inputs_; }
  bool ignores(std::string const& field) const override {
    return encoder_.ignored_.contains(field);
  }

  ExampleBuilder& next() override {
    if (raw_next_ == nullptr) return *this;
    if (!next_) {
      auto const& row = next_row_.emplace(*raw_next_, encoder_.context_.data.columns);
      next_ = std::make_unique<Builder>(encoder_, row, nullptr);
    }
    return *next_;
  }

  std::optional<std::int32_t> special_token(std::string const& role) const override {
    return tokenizer_.special(role);
  }

  Document text(std::string const& first, std::string const* second) override {
    facts_.paired = second != nullptr;
    tokenized_ += first + "\n" + (facts_.paired ? *second + "\n" : "");
    auto ids = encode(first);
    auto more = facts_.paired ? encode(*second) : Tokens();
    Tokens const none;
    auto const length = inputs_.document_length();
    auto const room =
        length - std::ssize(tokenizer_.frame(none, facts_.paired ? &none : nullptr).ids);
    if (room < 1)
      fail(fmt::format("data.seq_len is {}, which the special tokens alone fill. Raise it.",
                       length));
    auto const excess = std::max<std::int64_t>(std::ssize(ids) + std::ssize(more) - room, 0);
    if (excess > 0) fit_pair(ids, more, room, tokenizer_.truncates_left());
    auto framed = tokenizer_.frame(ids, facts_.paired ? &more : nullptr);
    if (framed.ids.empty() && inputs_.labelled) fail("\"text\" has no tokens.");
    return {.ids = std::move(framed.ids), .types = std::move(framed.types), .cut_tokens = excess};
  }

  Document words(std::vector<std::string> const& words) override {
    Document text;
    for (std::int32_t number = 0; auto const& word : words) {
      tokenized_ += word + " ";
      // As with Transformers' add_prefix_space.
      std::ranges::copy(encode(" " + word), std::back_inserter(text.ids));
      if (text.groups.size() < text.ids.size()) text.groups.push_back(number);
      text.groups.resize(text.ids.size(), ignored_label);
      ++number;
    }
    constexpr Token placeholder = -1;
    auto const around = tokenizer_.frame({placeholder}).ids;
    text.cut(std::max<std::int64_t>(inputs_.document_length() - std::ssize(around) + 1, 0));
    auto framed = tokenizer_.frame(text.ids);
    text.groups.insert(text.groups.begin(), std::ranges::find(around, placeholder) - around.begin(),
                       ignored_label);
    text.groups.resize(framed.ids.size(), ignored_label);
    return {std::move(framed.ids),
            {},
            std::move(framed.types),
            std::move(text.groups),
            text.cut_tokens};
  }

  Words classes(std::string const& field) override {
    if (!row_.has(field)) row_.text(field);  // says that it is missing
    row_.tick(field);
    Words numbers;
    for (auto const& label : listed_labels(row_, *row_.find(field))) {
      auto const named = class_number(row_, label, options_.classes);
      auto const number = named ? *named : label.numeric ? label.numbers.front() : NAN;
      if (!(number >= ignored_label && number < 1 << 30) || number != std::floor(number))
        fail(fmt::format("item {} of \"{}\" is no class's name or number.", numbers.size(),
                         label.column));
      numbers.push_back(static_cast<std::int32_t>(number));
    }
    return numbers;
  }

  /// As in TRL, the loss starts where the whole parts from the prompt's own tokens.
  Document answer(std::string const& prompt, std::string answer) override {
    // Without it, the model would never learn to stop.
    if (!answer.ends_with(encoder_.end_of_text_)) answer += encoder_.end_of_text_;
    tokenized_ += prompt + answer + "\n";
    auto const own = encode(prompt);
    auto const whole = encode(prompt + answer);
    facts_.merged_prompt |= std::ranges::mismatch(own, whole).in1 != own.end();
    auto const start = tokenizer_.frame(own).ids;
    Document document{tokenizer_.frame(whole).ids};
    document.counted.resize(std::ranges::mismatch(start, document.ids).in1 - start.begin());
    document.counted.resize(document.ids.size(), true);
    return document;
  }

  Document chat(Value::List messages, Value::List const& answer) override {
    auto const fields = conversation_fields(row_, std::move(messages), answer, encoder_.ignored_);
    auto tokens = on_text([&] {
      return chat_format().encode(conversation_in(fields, encoder_.ignored_), encoder_.ignored_);
    });
    facts_.conversation = true;
    tokenized_ += tokens.text;
    return {std::move(tokens.ids), std::move(tokens.counted)};
  }

  Example numbers() override {
    has_ids_ = inputs_.reader != nullptr && options_.text_objection.empty();
    Example example(inputs_.all.size());
    ModelInput const* first_sequence = nullptr;
    std::int64_t length = 0;
    for (std::size_t i = 0; i < example.size(); ++i) {
      auto const& input = inputs_.all[i];
      auto const name = field_for(row_, input);
      if (input.use == Use::labels && !inputs_.labelled) continue;
      if (!row_.has(name) && !inputs_.required(input)) continue;
      auto const& words = example[i].emplace(read_input(row_, inputs_, input, options_.classes));
      if (!input.sequence) continue;
      auto const own = std::ssize(words) / input.width();
      if (first_sequence != nullptr && own != length) {
        fail(fmt::format(R"("{}" has {} positions and "{}" has {}; they have to be aligned.)",
                         first_sequence->name, length, name, own));
      }
      first_sequence = &input;
      length = own;
    }
    return example;
  }

  void add(std::vector<Document> documents, Numbers const& numbers) override {
    if (documents.empty() || std::ssize(documents) > inputs_.reader->documents ||
        inputs_.takes_prompts())
      throw std::logic_error("an example has more documents than its objective says, or none");
    auto encoded = facts_;
    Document all;
    Words labels;
    Words starts;
    for (auto& document : documents) {
      if (document.ids.empty() && inputs_.labelled) fail("this row has no tokens.");
      on_text([&] {
        check_vocabulary(document.ids, tokenizer_,
                         ids_input().limit.value_or(tokenizer_.vocab_size()));
      });
      document.cut(inputs_.document_length());
      encoded.cut_tokens += document.cut_tokens;
      encoded.length = std::max(encoded.length, std::ssize(document.ids) + document.cut_tokens);
      if (!labels.empty()) starts.push_back(static_cast<std::int32_t>(labels.size()));
      for (std::size_t i = 0; i < document.ids.size(); ++i) {
        // Nothing in a document leads up to its first token.
        bool const counts =
            (document.counted.empty() || document.counted[i]) && (i > 0 || starts.empty());
        labels.push_back(counts ? document.ids[i] : ignored_label);
      }
      for (auto const list : {&Document::ids, &Document::types, &Document::groups})
        std::ranges::copy(document.*list, std::back_inserter(all.*list));
    }
    for (auto const& input : inputs_.all) {
      bool const is_labels = std::ssize(encoded.example) == inputs_.derived_labels();
      auto& words = encoded.example.emplace_back();
      if (is_labels) words = labels;
      if (input.use == Use::ids) words = all.ids;
      if (input.use == Use::groups) words = all.groups;
      if (input.use == Use::token_types && !all.types.empty())
        words = checked_words(row_, "the token types", all.types, input);
      if (numbers.contains(input.name))
        words = checked_words(row_, input.name, numbers.at(input.name), input);
    }
    if (!starts.empty()) encoded.example.emplace_back(std::move(starts));
    complete(std::move(encoded));
  }

  void add_prompt(Value const& prompt) override {
    if (!inputs_.takes_prompts())
      throw std::logic_error("only an objective that samples has prompts");
    auto const ids = prompt_ids(prompt);
    if (ids.empty()) fail("this row's prompt has no tokens.");
    auto const columns = all_columns(row_);
    on_text([&] {
      check_vocabulary(ids, tokenizer_, ids_input().limit.value_or(tokenizer_.vocab_size()));
      if (options_.check_row) options_.check_row(columns);
    });
    auto encoded = facts_;
    auto const max_tokens = inputs_.reader->sample(inputs_.options).max_tokens;
    encoded.length = encoded.tokens = std::ssize(ids) + max_tokens;
    if (encoded.length > inputs_.document_length()) {
      fail(fmt::format(
          "this prompt's {} tokens and a completion of up to {} need a data.seq_len of {}, "
          "but it is {}. Raise it or leave it out, or ask for shorter completions.",
          ids.size(), max_tokens, encoded.length, inputs_.document_length()));
    }
    encoded.example = prompt_example({prompt, columns, ids}, inputs_);
    encoded.packed = inputs_.reader->documents_with(inputs_.options) > 1;
    examples_.push_back(std::move(encoded));
  }

  void add_inputs(Example example) override { complete({std::move(example)}); }

  void leave_out(std::string const& reason) override {
    examples_.push_back({.left_out = reason, .where = row_.where()});
  }

  [[noreturn]] void refuse_form(std::string const& forms) const override {
    fail(
        fmt::format("this row has no form that the model can use: {}. It needs {}. For other "
                    "names, set data.columns, as in {{{}: sentence}}.",
                    row_.describe_fields(), forms, inputs_.reader->fields.at(0)));
  }

 private:
  [[noreturn]] void fail(std::string const& message) const {
    throw InputError(row_.where(), message);
  }
  ModelInput const& ids_input() const { return inputs_.all[inputs_.find(Use::ids)]; }

  template <class Work>
  std::invoke_result_t<Work> on_text(Work const& work) const {
    if (!options_.text_objection.empty()) fail(options_.text_objection);
    try {
      return work();
    } catch (InputError const& error) {
      fail(error.what());
    }
  }

  ChatFormat const& chat_format() const {
    auto const& data = encoder_.context_.data;
    std::lock_guard const lock(encoder_.chat_mutex_);
    if (encoder_.chat_) return *encoder_.chat_;
    return encoder_.chat_.emplace(tokenizer_, data.chat_format, data.date,
                                  data.chat_template_kwargs);
  }

  Tokens prompt_ids(Value const& prompt) {
    if (prompt.kind() == Value::Kind::text) return tokenizer_.frame(encode(prompt.text())).ids;
    facts_.conversation = true;
    auto const fields = conversation_fields(row_, prompt.items(), {}, encoder_.ignored_);
    return on_text([&] {
      return chat_format().prompt(conversation_in(fields, encoder_.ignored_), encoder_.ignored_);
    });
  }

  Tokens encode(std::string_view text) const {
    return on_text([&] { return tokenizer_.encode(text); });
  }

  /// A data set that was tokenized often keeps its texts. Decoding loses what normalizing did, so
  /// the text that is sought takes the same way.
  TokenSearch search_in_ids() {
    return [this, search = TokenSearch()](std::string_view text) mutable {
      if (!search) {
        Tokens ids;
        for (double const id : row_.numbers(ids_input().name).numbers) {
          if (id >= 0 && id < static_cast<double>(tokenizer_.vocab_size()))
            ids.push_back(static_cast<Token>(id));
        }
        search = search_in(tokenized_ = tokenizer_.decode(ids));
      }
      if (search(text)) return true;
      auto const normalized = trimmed(tokenizer_.decode(encode(text)));
      return !normalized.empty() && search(normalized);
    };
  }

  /// Reads the inputs that the objective does not give, cuts all to length, and counts.
  void complete(EncodedRow encoded) {
    std::int64_t longest = 0;
    for (std::size_t i = 0; i < inputs_.all.size(); ++i) {
      auto const& input = inputs_.all[i];
      auto& words = encoded.example[i];
      if (!words && inputs_.required(input))
        words = read_input(row_, inputs_, input, options_.classes);
      if (!words) continue;
      if (input.sequence) longest = std::max(longest, std::ssize(*words) / input.width());
      words->resize(std::min(std::ssize(*words), elements(input.shape)));
      if (input.use != Use::labels) continue;
      encoded.counted_labels =
          encoded.counted_labels.value_or(0) + inputs_.counted_labels(input, *words);
    }
    if (int const derived = inputs_.derived_labels(); derived >= 0 && !encoded.example[derived]) {
      encoded.counted_labels.reset();
      if (inputs_.is_causal()) encoded.counted_labels = std::min(longest, inputs_.seq) - 1;
    }
    if (encoded.cut_tokens == 0)
      encoded.cut_tokens = std::max<std::int64_t>(longest - inputs_.seq, 0);
    encoded.tokens = std::min(longest, inputs_.seq) + encoded.cut_tokens;
    if (encoded.length == 0) encoded.length = encoded.tokens;
    encoded.packed = encoded.example.size() > inputs_.all.size();
    examples_.push_back(std::move(encoded));
  }

  RowEncoder const& encoder_;
  ModelInputs const& inputs_;
  Tokenizer const& tokenizer_;
  DataOptions const& options_;
  DataRow const& row_;
  RawRow const* raw_next_;
  std::optional<DataRow> next_row_;
  std::unique_ptr<Builder> next_;
  std::string tokenized_;  // all the text that its tokens stand for
  bool has_ids_ = false;   // that can be decoded
  EncodedRow facts_;
  std::vector<EncodedRow> examples_;
};

RowEncoder::RowEncoder(SourceContext const& context)
    : context_(context),
      ignored_(context.data.ignore),
      end_of_text_(end_of_text(context.tokenizer)) {}

std::vector<EncodedRow> RowEncoder::encode(DataRow const& row, RawRow const* next) const {
  return Builder(*this, row, next).read();
}

}  // namespace keel
