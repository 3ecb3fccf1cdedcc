// Sources: core/data/files/json_*.cpp core/data/files/*_reader.cpp core/data/files/file_format.cpp
// Sources: core/data/files/data_row.cpp core/data/files/row_builder.cpp core/data/files/quoting.cpp
// Sources: core/data/files/unpacker.cpp core/data/unicode.cpp tests/support/temp_dir.cpp
// Sources: core/data/rows/conversation_rows.cpp core/data/rows/*field*.cpp
// Sources: core/data/rows/token_search.cpp
// Libraries: nlohmann_json libutf8proc zlib liblzma
// Links: -lbz2 -lcsv
// Seeds: tests/fuzz/seeds/rows.json* tests/fuzz/seeds/rows.?sv

#include "../data/parser_checks.hpp"
#include "base/paths.hpp"

std::filesystem::path keel::module_file(char const* name) { return name; }

// Bytes that start as a packed file does are unpacked on the way to each reader.
extern "C" int LLVMFuzzerTestOneInput(std::uint8_t const* data, std::size_t size) {
  static keel::test::TempDir const dir;
  for (auto const* name : {"rows.jsonl", "rows.csv", "rows.tsv"}) {
    keel::test::check_rows(dir.write(name, {reinterpret_cast<char const*>(data), size}));
  }
  return 0;
}
