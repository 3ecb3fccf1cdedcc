#include "data/preview.hpp"

#include <fmt/format.h>

#include <algorithm>
#include <bit>

#include "data/unicode.hpp"

namespace keel {
namespace {

using Use = ModelInput::Use;

std::string values_of(Words const& words, ModelInput const& input) {
  std::vector<std::string> items;
  for (auto const word : words) {
    items.push_back(input.integer ? std::to_string(word)
                                  : fmt::format("{}", std::bit_cast<float>(word)));
  }
  return input.shape.empty() ? items.front() : fmt::format("[{}]", fmt::join(items, ", "));
}

/// Data must not steer the terminal.
std::string printable(std::string_view text) {
  std::string shown;
  while (!text.empty()) {
    auto const valid = text.substr(0, find_invalid_utf8(text));
    for (std::size_t at = 0; at < valid.size();) {
      auto const character = next_character(valid, at);
      bool const is_control = character < ' ' || (character >= 0x7F && character < 0xA0);
      if (is_control && character != '\n' && character != '\t') {
        shown += fmt::format("\\x{:02x}", static_cast<int>(character));
      } else {
        append_utf8(shown, character);
      }
    }
    if (valid.size() == text.size()) break;
    shown += fmt::format("\\x{:02x}", static_cast<unsigned char>(text[valid.size()]));
    text.remove_prefix(valid.size() + 1);
  }
  return shown;
}

std::string marked_text(Words const& ids, std::vector<bool> const& counted,
                        Tokenizer const* tokenizer) {
  bool const has_text = tokenizer != nullptr && std::all_of(ids.begin(), ids.end(), [&](Token id) {
                          return id >= 0 && id < tokenizer->vocab_size();
                        });
  std::string text;
  std::size_t shown = 0;
  for (std::size_t end = 1; end <= ids.size(); ++end) {
    if (end < ids.size() && counted[end] == counted[end - 1]) continue;
    // A decoder treats the start of a text in its own way, so each part is cut from the whole.
    auto const start = std::span(ids).first(end);
    auto const so_far =
        has_text ? tokenizer->decode(start) : fmt::format("{} ", fmt::join(start, " "));
    auto const part = printable(std::string_view(so_far).substr(std::min(shown, so_far.size())));
    text += counted[end - 1] ? "«" + part + "»" : part;
    shown = so_far.size();
  }
  return text;
}

}  // namespace

std::string example_as_json(Example const& example, ModelInputs const& inputs) {
  std::vector<std::string> fields;
  for (int i = 0; i < std::ssize(inputs.all); ++i) {
    auto const& input = inputs.all[i];
    auto const& words = example[i];
    if (!words) continue;
    auto const name = input.use == Use::ids          ? "input_ids"
                      : i == inputs.derived_labels() ? "labels"
                                                     : input.name;
    fields.push_back(fmt::format("{}: {}", to_string(Value(name)), values_of(*words, input)));
  }
  return fmt::format("{{{}}}", fmt::join(fields, ", "));
}

std::string example_as_text(Example const& example, ModelInputs const& inputs,
                            Tokenizer const* tokenizer, std::vector<std::string> const& classes) {
  int const derived = inputs.derived_labels();
  auto const labels = derived >= 0 ? example[derived].value_or(Words()) : Words();
  std::string text;
  for (int i = 0; i < std::ssize(inputs.all); ++i) {
    auto const& input = inputs.all[i];
    auto const& words = example[i];
    if (!words || i == derived || (input.use > Use::labels && inputs.task != nullptr)) continue;
    if (input.use == Use::ids) {
      std::vector<bool> counted(words->size());
      for (std::size_t at = inputs.is_causal() ? 1 : 0; at < labels.size(); ++at) {
        counted[at] = labels[at] != ignored_label;
      }
      text += marked_text(*words, counted, tokenizer);
    } else {
      auto const first = words->front();
      bool const is_class = input.name == "labels" && input.shape.empty() && first >= 0 &&
                            first < std::ssize(classes);
      text += fmt::format("{}: {}{}", input.name, values_of(*words, input),
                          is_class ? " (" + printable(classes[first]) + ")" : "");
    }
    text += '\n';
  }
  return text;
}

}  // namespace keel
