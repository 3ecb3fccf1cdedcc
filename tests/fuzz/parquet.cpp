// Seeds: tests/fuzz/seeds/*.parquet

#include "../data/parser_checks.hpp"
#include "data/files/parquet_reader.hpp"

extern "C" int LLVMFuzzerTestOneInput(std::uint8_t const* data, std::size_t size) {
  static keel::test::TempDir const dir;
  auto const file = dir.write("rows.parquet", {reinterpret_cast<char const*>(data), size});
  keel::test::is_read([&] {
    std::unique_ptr<keel::RowReader> const reader(keel_open_parquet(file.c_str()));
    while (auto const raw = reader->next()) keel::test::check_row(*raw);
  });
  return 0;
}
