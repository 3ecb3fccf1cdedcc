// Seeds: tests/fuzz/seeds/*.jinja

#include "../data/parser_checks.hpp"

extern "C" int LLVMFuzzerTestOneInput(std::uint8_t const* data, std::size_t size) {
  keel::test::check_chat_template({reinterpret_cast<char const*>(data), size});
  return 0;
}
