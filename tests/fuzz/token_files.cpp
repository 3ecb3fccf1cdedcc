// Seeds: tests/fuzz/seeds/*.npy tests/fuzz/seeds/ids.idx

#include "../data/parser_checks.hpp"

extern "C" int LLVMFuzzerTestOneInput(std::uint8_t const* data, std::size_t size) {
  static keel::test::TempDir const dir;
  keel::test::check_token_file(dir, {reinterpret_cast<char const*>(data), size});
  return 0;
}
