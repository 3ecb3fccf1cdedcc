// Seeds: tests/fuzz/seeds/tensors.safetensors

#include "../data/parser_checks.hpp"

extern "C" int LLVMFuzzerTestOneInput(std::uint8_t const* data, std::size_t size) {
  static keel::test::TempDir const dir;
  keel::test::check_safetensors(dir, {reinterpret_cast<char const*>(data), size});
  return 0;
}
