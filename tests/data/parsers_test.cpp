#include <doctest/doctest.h>

#include <functional>

#include "../support/mutate.hpp"
#include "parser_checks.hpp"
#include "samples.hpp"

namespace keel::test {
namespace {

void try_mutations(char const* seed, std::function<bool(std::string const&)> const& check) {
  INFO(seed);
  auto const original = seed_file(seed);
  REQUIRE(check(original));
  std::mt19937 random(1);
  int refused = 0;
  for (int round = 0; round < 300; ++round) refused += check(mutated(original, random)) ? 0 : 1;
  CHECK(refused > 0);
}

}  // namespace

TEST_SUITE("data.parsers") {
  TEST_CASE("damaged files are refused, or read consistently") {
    TempDir const dir;
    for (auto const* seed : {"bpe.json", "wordpiece.json", "byte_fallback.json", "unigram.json"})
      try_mutations(seed, check_tokenizer_json);
    for (auto const* seed : {"ids.npy", "columns.npy", "ids.idx"}) {
      try_mutations(seed, [&](auto const& bytes) { return check_token_file(dir, bytes); });
    }
    for (auto const* seed :
         {"rows.jsonl", "rows.json", "rows.csv", "rows.jsonl.gz", "rows.jsonl.zst"}) {
      try_mutations(seed, [&](auto const& bytes) { return check_rows(dir.write(seed, bytes)); });
    }
    try_mutations("rows.tsv",
                  [&](auto const& bytes) { return check_rows(dir.write("a.tsv", bytes)); });
    try_mutations("tensors.safetensors",
                  [&](auto const& bytes) { return check_safetensors(dir, bytes); });
    for (auto const* seed : {"chat.jinja", "tools.jinja"}) try_mutations(seed, check_chat_template);
  }

  TEST_CASE("a text has the same ids wherever streaming cuts it") {
    std::vector<std::string> const parts = {"a",  "b",   "c",   "ab",         " ",     "  ",
                                            "\n", "1",   "é",   "e\u0301",    ",",     "'",
                                            "中", "<t>", "cab", "<|im_end|>", "[MASK]"};
    std::mt19937 random(2);
    for (auto const& tokenizer :
         {small_tokenizer("bpe"), small_tokenizer("wordpiece"), small_tokenizer("byte_fallback"),
          small_tokenizer("unigram"), Tokenizer::bytes()}) {
      std::string text;
      while (text.size() < 700) text += parts[random() % parts.size()];
      CHECK(tokenizer.last_safe_cut(text) > 500);
      for (std::size_t known = 0; known <= text.size(); known += 3) {
        CHECK_NOTHROW(check_cut(tokenizer, text, known));
      }
    }
  }
}

}  // namespace keel::test
