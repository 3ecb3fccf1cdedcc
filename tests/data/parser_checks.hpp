#pragma once

#include <algorithm>
#include <stdexcept>
#include <string>
#include <vector>

#include "../support/temp_dir.hpp"
#include "data/files/array_file.hpp"
#include "data/files/json_row.hpp"
#include "data/files/row_reader.hpp"
#include "data/jinja/template.hpp"
#include "data/tokenizer/tokenizer.hpp"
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

inline bool check_rows(TempDir const& dir, std::string const& bytes) {
  return is_read([&] {
    RowReader reader(dir.write("rows.jsonl", bytes));
    while (auto const passage = reader.next()) {
      for (auto const& [name, field] : parse_row(*passage).fields) {
        must_hold(!field.numeric || std::ssize(field.numbers) == elements(field.shape),
                  "numbers do not fill their shape");
      }
    }
  });
}

inline bool check_chat_template(std::string const& bytes) {
  auto const turn = [](char const* role) {
    return Value::map({{"role", role}, {"content", " é|x "}});
  };
  auto const variables = Value::map({{"messages", Value::list({turn("user"), turn("assistant")})},
                                     {"add_generation_prompt", true},
                                     {"tools", {}}});
  return is_read([&] {
    Template const parsed(bytes);
    must_hold(parsed.render(variables) == parsed.render(variables), "rendering leaves a trace");
  });
}

}  // namespace keel::test
