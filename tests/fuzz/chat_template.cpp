// Sources: core/data/jinja/*.cpp core/data/chat.cpp core/data/chat/*.cpp core/data/unicode.cpp
// Sources: core/data/tokenizer/*.cpp core/data/files/json_walk.cpp core/spec/json.cpp
// Sources: core/data/rows/field_names.cpp core/data/rows/token_search.cpp
// Sources: core/data/files/json_values.cpp
// Libraries: nlohmann_json libpcre2-8 libutf8proc
// Seeds: tests/fuzz/seeds/*.jinja

#include "../data/parser_checks.hpp"

extern "C" int LLVMFuzzerTestOneInput(std::uint8_t const* data, std::size_t size) {
  keel::test::check_chat_template({reinterpret_cast<char const*>(data), size});
  return 0;
}
