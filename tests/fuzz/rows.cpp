// Sources: core/data/files/json_*.cpp core/data/files/*_reader.cpp core/data/unicode.cpp
// Sources: tests/support/temp_dir.cpp
// Libraries: nlohmann_json libutf8proc
// Seeds: tests/fuzz/seeds/rows.json*

#include "../data/parser_checks.hpp"

extern "C" int LLVMFuzzerTestOneInput(std::uint8_t const* data, std::size_t size) {
  static keel::test::TempDir const dir;
  keel::test::check_rows(dir, {reinterpret_cast<char const*>(data), size});
  return 0;
}
