// Seeds: tests/fuzz/seeds/settings.json

#include <cstddef>
#include <cstdint>

#include "../spec/parser_checks.hpp"

extern "C" int LLVMFuzzerTestOneInput(std::uint8_t const* data, std::size_t size) {
  keel::test::check_json_text({reinterpret_cast<char const*>(data), size});
  return 0;
}
