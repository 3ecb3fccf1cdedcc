// Seeds: tests/fuzz/seeds/rows.json* tests/fuzz/seeds/rows.?sv

#include "../data/parser_checks.hpp"

// Bytes that start as a packed file does are unpacked on the way to each reader.
extern "C" int LLVMFuzzerTestOneInput(std::uint8_t const* data, std::size_t size) {
  static keel::test::TempDir const dir;
  for (auto const* name : {"rows.jsonl", "rows.csv", "rows.tsv"}) {
    keel::test::check_rows(dir.write(name, {reinterpret_cast<char const*>(data), size}));
  }
  return 0;
}
