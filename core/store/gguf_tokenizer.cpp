#include "store/gguf_tokenizer.hpp"

#include <fmt/core.h>

#include <algorithm>
#include <array>

#include "base/values.hpp"
#include "data/chat.hpp"
#include "data/tokenizer/settings.hpp"
#include "data/unicode.hpp"
#include "spec/json.hpp"
#include "store/gguf_vocabulary.hpp"

namespace keel {
namespace {

/// llama.cpp stops at these whatever a file says.
constexpr std::array known_stops = {"<|endoftext|>", "<|end_of_text|>", "<|im_end|>",
                                    "<|eot_id|>",    "<|eom_id|>",      "<|end|>",
                                    "<end_of_turn>"};

/// The tokenizer's own end comes first, then those of turns.
Tokens stop_tokens(TrainedModel const& model, Tokenizer const& tokenizer, std::int64_t rows) {
  auto all = model.ends;
  if (auto const file = model.hub_files.find("generation_config.json");
      file != model.hub_files.end()) {
    for (auto const& id : items_of(parse_json(file->second, file->first)["eos_token_id"]))
      all.push_back(token_of(id));
  }
  Tokens stops;
  for (auto const id : all) {
    if (id < rows && std::ranges::count(stops, id) == 0) stops.push_back(id);
  }
  if (!stops.empty()) return stops;
  // llama.cpp would pick one by itself. No UTF-8 text has this byte.
  std::string never;
  append_spelled_byte(never, 0xFF);
  auto const id = tokenizer.takes_any_bytes() ? tokenizer.find(never) : std::nullopt;
  if (!id) refuse_for_gguf("do without an end token, which this tokenizer lacks");
  return {*id};
}

void add_stops(GgufKeys& keys, Tokens const& stops, Tokenizer const& tokenizer) {
  keys.add("tokenizer.ggml.eos_token_id", stops[0]);
  keys.add("tokenizer.ggml.eos_token_ids", stops);  // for Ollama
  Tokens others(stops.begin() + 1, stops.end());
  auto const is_unknown = [&](Token id) {
    return std::ranges::none_of(known_stops, [&](auto name) { return tokenizer.find(name) == id; });
  };
  auto const unknown = std::stable_partition(others.begin(), others.end(), is_unknown);
  if (unknown - others.begin() > 2)
    refuse_for_gguf(fmt::format("stop at all {} of the model's end tokens", stops.size()));
  if (!others.empty()) keys.add("tokenizer.ggml.eot_token_id", others[0]);
  if (others.size() > 1) keys.add("tokenizer.ggml.eom_token_id", others[1]);
}

std::string jinja_literal(Value const& value) {
  std::string items;
  if (value.kind() == Value::Kind::list) {
    for (auto const& item : value.items())
      items += (items.empty() ? "" : ", ") + jinja_literal(item);
    return "[" + items + "]";
  }
  if (value.kind() != Value::Kind::map) return value.is_null() ? "none" : to_string(value);
  for (auto const& [key, item] : value.entries())
    items +=
        fmt::format("{}{}: {}", items.empty() ? "" : ", ", to_string(key), jinja_literal(item));
  return "{" + items + " }";
}

/// The template, after the variables that it had in training and would not get from llama.cpp.
std::string with_variables_set(std::string const& source, Value const& variables) {
  std::string settings;
  for (auto const& [name, value] : variables.entries()) {
    if (source.find(name) != std::string::npos)
      settings += fmt::format("{{% set {} = {} %}}\n", name, jinja_literal(value));
  }
  return settings + source;
}

void check_chat(Tokenizer const& tokenizer, Value const& variables, Tokens const& start) {
  std::optional<ChatFormat> format;
  Tokens prompt;
  try {
    prompt = format.emplace(tokenizer, Value(), Value(), variables).prompt({{"user", "a"}});
  } catch (InputError const&) {
    return;  // no conversation can have been trained with a template that does not run
  }
  if (format->turn_ends().empty() && !format->end_of_turn().empty()) {
    refuse_for_gguf(fmt::format("stop at the end of a turn, since {} is not one token",
                                to_string(std::string(format->end_of_turn()))));
  }
  if (!start.empty() && (prompt.empty() || prompt[0] != start[0]))
    refuse_for_gguf("leave the tokenizer's first token out of a chat, as this template does");
}

void add_chat_templates(GgufKeys& keys, TrainedModel const& model, Tokenizer const& tokenizer,
                        Token bos, Token eos) {
  auto variables = Value::map({{"bos_token", ""}, {"eos_token", ""}});
  for (auto const& [role, spelling] : tokenizer.settings().named_tokens) {
    auto const id = tokenizer.find(spelling);
    bool const is_given = (role == "bos_token" && id == bos) || (role == "eos_token" && id == eos);
    variables = is_given ? without(variables, {role}) : variables.with(role, spelling);
  }
  for (auto const& [name, value] : model.template_variables.entries())
    variables = variables.with(name, value);
  std::vector<std::string> names;
  for (auto const& [name, source] : tokenizer.settings().chat_templates) {
    if (name != "default") names.push_back(name);
    keys.add(name == "default" ? "tokenizer.chat_template" : "tokenizer.chat_template." + name,
             with_variables_set(source, variables));
  }
  if (!names.empty()) keys.add("tokenizer.chat_templates", names);
}

}  // namespace

void add_tokenizer(GgufKeys& keys, TrainedModel const& model, std::int64_t rows, bool text_is_nfc) {
  if (!model.tokenizer) {
    throw InputError(
        "a GGUF carries its tokenizer, and this model has none. Train with data.tokenizer.");
  }
  auto const& tokenizer = *model.tokenizer;
  add_vocabulary(keys, tokenizer, rows, text_is_nfc);
  auto const stops = stop_tokens(model, tokenizer, rows);
  add_stops(keys, stops, tokenizer);

  auto const start = start_of_text(tokenizer, {});
  if (start.size() > 1) refuse_for_gguf("put more than one token before a text");
  auto const named_bos = tokenizer.special("bos").value_or(stops[0]);
  auto const bos = !start.empty() ? start[0] : named_bos < rows ? named_bos : stops[0];
  keys.add("tokenizer.ggml.bos_token_id", bos);
  keys.add("tokenizer.ggml.add_bos_token", !start.empty());
  keys.add("tokenizer.ggml.add_eos_token", false);  // a prompt never gets one
  if (auto const pad = tokenizer.special("pad"); pad && *pad < rows)
    keys.add("tokenizer.ggml.padding_token_id", *pad);

  if (!tokenizer.chat_template().empty()) check_chat(tokenizer, model.template_variables, start);
  add_chat_templates(keys, model, tokenizer, bos, stops[0]);
}

}  // namespace keel
