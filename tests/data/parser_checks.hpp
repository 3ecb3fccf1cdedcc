#pragma once

#include <algorithm>
#include <stdexcept>
#include <string>
#include <vector>

#include "../support/temp_dir.hpp"
#include "data/chat.hpp"
#include "data/files/array_file.hpp"
#include "data/files/row_reader.hpp"
#include "data/rows/conversation_rows.hpp"
#include "data/rows/unused_fields.hpp"
#include "data/tokenizer/tokenizer.hpp"
#include "data/unicode.hpp"
#include "spec/json.hpp"
#include "store/safetensors.hpp"

// What must hold for any bytes at all: they are refused with an InputError, or what is read from
// them is consistent. Each returns whether they were read. Fuzz targets and seeded tests share
// them.
namespace keel::test {

inline void must_hold(bool condition, char const* property) {
  if (!condition) throw std::logic_error(property);
}

template <class Read>
bool is_read(Read const& read) {
  try {
    read();
    return true;
  } catch (InputError const&) {
    return false;
  }
}

/// Wherever a tokenizer offers to cut a text, the parts have the ids of the whole.
inline void check_cut(Tokenizer const& tokenizer, std::string_view text, std::size_t known) {
  auto const cut = tokenizer.last_safe_cut(text.substr(0, known));
  auto parts = tokenizer.encode(text.substr(0, cut));
  for (Token const id :
       cut == 0 ? tokenizer.encode(text) : tokenizer.encode_after_cut(text.substr(cut)))
    parts.push_back(id);
  must_hold(parts == tokenizer.encode(text), "a cut changes the ids");
}

inline bool check_tokenizer_json(std::string const& bytes) {
  return is_read([&] {
    auto const tokenizer = Tokenizer::from_files({{"tokenizer.json", bytes}}, "tokenizer.json");
    std::string const text = "abc  cab <t> 111 Cafe\u0301s,中$\n<|im_end|>[MASK] aaaa\tＡx";
    auto const ids = tokenizer.encode(text);
    auto const placed = tokenizer.encode_with_places(text, {0, 2, 4, 10, 21, 28, 36, text.size()});
    must_hold(placed.ids == ids && placed.places.size() == 8, "places change the ids");
    for (auto const& place : placed.places) {
      must_hold(place.ended <= place.begun && place.begun <= ids.size(), "a place is outside");
    }
    for (Token const id : ids)
      must_hold(id >= 0 && id < tokenizer.vocab_size(), "an id is unknown");
    must_hold(tokenizer.frame(ids, &ids).types.size() == tokenizer.frame(ids, &ids).ids.size(),
              "types and ids differ in number");
    tokenizer.decode(ids);
  });
}

inline bool check_safetensors(TempDir const& dir, std::string const& bytes) {
  return is_read([&] {
    SafetensorsReader const reader(dir.write("file.safetensors", bytes));
    for (auto const& [name, tensor] : reader.tensors()) {
      must_hold(tensor.offset >= 8 && tensor.offset + tensor.bytes <= std::ssize(bytes),
                "a tensor lies outside the file");
      std::vector<float> values(elements(tensor.shape));
      if (tensor.dtype == "F32" || tensor.dtype == "F16") reader.read(name, 0, values);
    }
  });
}

/// Bytes that start as a Megatron index are tried as one, beside 20 bytes of tokens.
inline bool check_token_file(TempDir const& dir, std::string const& bytes) {
  bool const index = bytes.starts_with("MMID");
  if (index) dir.write("pair.idx", bytes);
  auto const file =
      index ? dir.write("pair.bin", std::string(20, 1)) : dir.write("alone.bin", bytes);
  return is_read([&] {
    auto const array = open_array(file);
    auto const count = elements(array.shape);
    must_hold(array.offset + count * array.type.bytes == array.blob.size(), "the sizes disagree");
    std::vector<double> values(count);
    array.read(0, values);
  });
}

inline void check_row(RawRow const& raw) {
  DataRow const row(raw);
  for (auto const& field : row.fields()) {
    must_hold(!field.numeric || std::ssize(field.numbers) == elements(field.shape),
              "numbers do not fill their shape");
    must_hold(field.value(row.where()).kind() == field.kind, "a field changes its kind");
  }
  is_read([&] { refuse_unused_fields(row, {}, search_in("a text")); });
  for (auto const* field : {"messages", "conversations"}) {
    is_read([&] { conversation_fields(row, messages_in(row, field), {}, {}); });
  }
}

inline bool check_rows(std::filesystem::path const& file) {
  return is_read([&] {
    auto const reader = open_rows(file);
    while (auto const raw = reader->next()) check_row(*raw);
  });
}

inline bool check_chat_template(std::string const& bytes) {
  static auto const conversation = conversation_in(parse_json(R"({
      "tools": [{"function": {"name": "f", "parameters": {"x": {"enum": [1, 2.5, null]}}}}],
      "messages": [{"role": "user", "content": " é|x "},
        {"role": "assistant", "content": "", "thinking": "y", "weight": 0,
         "tool_calls": [{"function": {"name": "f", "arguments": {"x": true}}}]},
        {"role": "user", "content": "7"}, {"role": "assistant", "content": "a|b"}]})",
                                                              "row"));
  static auto const plain = Tokenizer::bytes();
  auto files = plain.files();
  files["chat_template.jinja"] = bytes;
  return is_read([&] {
    ChatFormat const format(Tokenizer::from_files(files, "tokenizer.json"), {});
    is_read([&] { format.encode(conversation); });
    IgnoredFields const all({"*"});
    auto const tokens = format.encode(conversation, all);
    must_hold(tokens.counted.size() == tokens.ids.size(), "the mask and the ids differ in length");
    must_hold(find_invalid_utf8(plain.decode(tokens.ids)) == std::string::npos,
              "a character is cut");
    must_hold(format.encode(conversation, all).ids == tokens.ids, "rendering leaves a trace");
  });
}

}  // namespace keel::test
