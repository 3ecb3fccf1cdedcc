// Seeds: tests/fuzz/seeds/bpe.json tests/fuzz/seeds/wordpiece.json
// Seeds: tests/fuzz/seeds/byte_fallback.json tests/fuzz/seeds/unigram.json

#include "../data/parser_checks.hpp"

extern "C" int LLVMFuzzerTestOneInput(std::uint8_t const* data, std::size_t size) {
  keel::test::check_tokenizer_json({reinterpret_cast<char const*>(data), size});
  return 0;
}
