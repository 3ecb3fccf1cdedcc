// Sources: core/data/files/parquet/module.cpp core/data/files/*_reader.cpp
// Sources: core/data/files/json_*.cpp core/data/files/file_format.cpp core/data/unicode.cpp
// Sources: tests/support/temp_dir.cpp
// Libraries: nlohmann_json libutf8proc zlib libzstd parquet
// Seeds: tests/fuzz/seeds/rows.parquet

#include "../data/parser_checks.hpp"
#include "base/paths.hpp"
#include "data/files/parquet_reader.hpp"

std::filesystem::path keel::module_file(char const* name) { return name; }

extern "C" int LLVMFuzzerTestOneInput(std::uint8_t const* data, std::size_t size) {
  static keel::test::TempDir const dir;
  auto const file = dir.write("rows.parquet", {reinterpret_cast<char const*>(data), size});
  keel::test::is_read([&] {
    std::unique_ptr<keel::RowReader> const reader(keel_open_parquet(file.c_str()));
    while (auto const passage = reader->next()) keel::JsonRow{*passage};
  });
  return 0;
}
