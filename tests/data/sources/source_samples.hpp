#pragma once

#include "../data_setup.hpp"

namespace keel::test {

/// a, b and c are 2, 3 and 4, "ab" merges into 5, and <turn> is 6. Each text starts with <s>, 0.
/// </s> is 1.
inline Tokenizer abc_tokenizer(std::string const& eos = "</s>") {
  auto const token = [](int id, char const* content) {
    return R"({"id": )" + std::to_string(id) + R"(, "content": ")" + content +
           R"(", "special": true, "normalized": false})";
  };
  return Tokenizer::from_files(
      {{"tokenizer.json", R"({"added_tokens": [)" + token(0, "<s>") + ", " + token(1, "</s>") +
                              ", " + token(6, "<turn>") + R"(],
"post_processor": {"type": "TemplateProcessing",
  "single": [{"SpecialToken": {"id": "<s>", "type_id": 0}}, {"Sequence": {"id": "A", "type_id": 0}}],
  "pair": [{"Sequence": {"id": "A", "type_id": 0}}, {"Sequence": {"id": "B", "type_id": 1}}],
  "special_tokens": {"<s>": {"id": "<s>", "ids": [0], "tokens": ["<s>"]}}},
"model": {"type": "BPE", "vocab": {"<s>": 0, "</s>": 1, "a": 2, "b": 3, "c": 4, "ab": 5}, "merges": ["a b"]}})"},
       {"tokenizer_config.json", R"({"bos_token": "<s>", "eos_token": ")" + eos + "\"}"}},
      "tokenizer.json");
}

inline std::string text_rows(std::vector<std::string> const& texts) {
  std::string rows;
  for (auto const& text : texts) rows += to_string(Value::map({{"text", text}})) + "\n";
  return rows;
}

/// Each row's first id is its number.
inline std::string numbered_rows(int first, int count) {
  std::string rows;
  for (int id = first; id < first + count; ++id)
    rows += R"({"input_ids": [)" + std::to_string(id) + ", 1]}\n";
  return rows;
}

inline Value mix_part(std::filesystem::path const& file, double weight = 1) {
  return Value::map({{"path", file.string()}, {"weight", weight}});
}

inline Ints ids_at(Dataset const& data, std::int64_t position) {
  return data.example(position)[0].value_or(Ints());
}

inline Ints first_ids(Dataset const& data, std::int64_t position, std::int64_t count) {
  Ints firsts;
  for (auto at = position; at < position + count; ++at) firsts.push_back(ids_at(data, at).at(0));
  return firsts;
}

inline Ints first_ids(Dataset const& data) { return first_ids(data, 0, data.size()); }

}  // namespace keel::test
