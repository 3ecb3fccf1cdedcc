// Sources: core/data/files/json_*.cpp core/data/files/*_reader.cpp core/data/files/file_format.cpp
// Sources: core/data/files/data_row.cpp core/data/files/row_builder.cpp core/data/files/quoting.cpp
// Sources: core/data/files/unpacker.cpp core/data/unicode.cpp tests/support/temp_dir.cpp
// Sources: core/data/rows/conversation_rows.cpp core/data/rows/*field*.cpp
// Sources: core/data/rows/token_search.cpp
// Sources: core/data/files/parquet/module.cpp
// Libraries: nlohmann_json libutf8proc zlib liblzma parquet
// Links: -lbz2 -lcsv
// Seeds: tests/fuzz/seeds/*.parquet

#include "../data/parser_checks.hpp"
#include "base/paths.hpp"
#include "data/files/parquet_reader.hpp"

std::filesystem::path keel::module_file(char const* name) { return name; }

extern "C" int LLVMFuzzerTestOneInput(std::uint8_t const* data, std::size_t size) {
  static keel::test::TempDir const dir;
  auto const file = dir.write("rows.parquet", {reinterpret_cast<char const*>(data), size});
  keel::test::is_read([&] {
    std::unique_ptr<keel::RowReader> const reader(keel_open_parquet(file.c_str()));
    while (auto const raw = reader->next()) keel::test::check_row(*raw);
  });
  return 0;
}
