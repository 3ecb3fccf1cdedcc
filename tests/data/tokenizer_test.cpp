#include <doctest/doctest.h>

#include <cmath>

#include "../support/refusal.hpp"
#include "samples.hpp"

namespace keel::test {
namespace {

Tokenizer changed_bpe(std::string const& from, std::string const& to) {
  return Tokenizer::from_files({{"tokenizer.json", replaced(seed_file("bpe.json"), from, to)}},
                               "tokenizer.json");
}

}  // namespace

TEST_SUITE("data.tokenizer") {
  TEST_CASE("bytes are their own ids") {
    auto const tokenizer = Tokenizer::bytes();
    std::string const text("a \n\0\xFF\xAD", 6);
    CHECK(tokenizer.vocab_size() == 256);
    CHECK(tokenizer.encode(text) == Tokens{97, 32, 10, 0, 255, 173});
    CHECK(tokenizer.decode(tokenizer.encode(text)) == text);
  }

  TEST_CASE("characters survive a folder, and an unknown one is named") {
    TempDir const dir;
    auto const original = Tokenizer::characters({U'\n', U'"', U'a', U'é', U'😀'});
    for (auto const& [name, contents] : original.files()) dir.write(name, contents);
    auto const tokenizer = Tokenizer::load(dir.path());
    CHECK(tokenizer.is_characters());
    CHECK(tokenizer.encode("é\"😀\na") == Tokens{3, 1, 4, 0, 2});
    CHECK(tokenizer.decode(Tokens{3, 0, 4}) == "é\n😀");
    check_refused([&] { tokenizer.encode("ab"); }, "U+0062");
    check_refused([&] { tokenizer.encode("\xE9"); }, "UTF-8");
  }

  TEST_CASE("a tokenizer that has freed its tables gives the same ids and files") {
    FileSet const files = {{"tokenizer_config.json", R"({"pad_token": "<new>"})"},
                           {"notes.txt", std::string(600'001, 'x') + "end"}};
    auto const tokenizer = small_tokenizer("bpe", files);
    auto const before = tokenizer.encode("abc<new>a");
    tokenizer.release_tables();
    CHECK(tokenizer.is_special(static_cast<Token>(tokenizer.vocab_size() - 1)));
    CHECK(tokenizer.encode("abc<new>a") == before);
    CHECK(tokenizer.files().at("notes.txt") == files.at("notes.txt"));
    TempDir const dir;
    tokenizer.packed_files().at("notes.txt").write_to(dir / "notes.txt");
    CHECK(read_file(dir / "notes.txt") == files.at("notes.txt"));
  }

  TEST_CASE("BPE merges by rank, leftmost first, within words") {
    auto const tokenizer = small_tokenizer("bpe");
    CHECK(tokenizer.encode("abc") == Tokens{0, 8});
    CHECK(tokenizer.encode("aaa") == Tokens{10, 0});
    CHECK(tokenizer.encode("111") == Tokens{12, 5});
    CHECK(tokenizer.encode("b   a") == Tokens{1, 15, 11});
    CHECK(tokenizer.encode("e\u0301") == Tokens{13});
    CHECK(tokenizer.encode("azb") ==
          Tokens{9});  // as in the reference, a byte with no id is dropped
    CHECK(tokenizer.decode(Tokens{13, 11, 22}) == "é a<|im_end|>");
    CHECK(tokenizer.encode("ccc") == Tokens{2, 2, 2});
    CHECK(changed_bpe("\"ignore_merges\": false", "\"ignore_merges\": true").encode("ccc") ==
          Tokens{16});
    CHECK(tokenizer.encode(std::string(200'000, 'a')) == Tokens(100'000, 10));
  }

  TEST_CASE("added tokens are cut out first") {
    auto const tokenizer = small_tokenizer("bpe");
    CHECK(tokenizer.vocab_size() == 25);
    CHECK(tokenizer.encode("a<|im_end|>b") == Tokens{0, 22, 1});
    CHECK(tokenizer.encode("a \n<t>  b") == Tokens{0, 23, 1});
    CHECK(tokenizer.encode("cab cabb") == Tokens{24, 3, 2, 9, 1});
    CHECK(tokenizer.special("eos") == 20);
    CHECK(small_tokenizer(
              "bpe", {{"tokenizer_config.json", R"({"eos_token": {"content": "<|im_end|>"}})"}})
              .special("eos") == 22);
  }

  TEST_CASE("WordPiece takes longest matches of cleaned words") {
    auto const tokenizer = small_tokenizer("wordpiece");
    CHECK(tokenizer.encode("CAF\u200bÉs,a中$caa") == Tokens{7, 9, 11, 5, 12, 13, 8, 10});
    CHECK(tokenizer.encode("cafex aaaaaaaaa [MASK]") == Tokens{1, 1, 4});
    CHECK(tokenizer.decode(Tokens{7, 9, 11, 5}) == "cafes, a");
    Tokens const second = {6};
    CHECK(tokenizer.frame({5}, &second).ids == Tokens{2, 5, 3, 6, 3});
    CHECK(tokenizer.frame({5}, &second).types == Tokens{0, 0, 0, 1, 1});
  }

  TEST_CASE("byte fallback spells what the vocabulary lacks, after a prepended space") {
    auto const tokenizer = small_tokenizer("byte_fallback");
    CHECK(tokenizer.encode("ab é\n") == Tokens{10, 5, 2, 3, 4});
    CHECK(tokenizer.decode(Tokens{10, 5, 2, 3, 4}) == "ab é\n");
    CHECK(tokenizer.encode(" a") == Tokens{5, 9});
    CHECK(tokenizer.encode_after_cut(" a") == Tokens{9});
    CHECK(tokenizer.encode("a<s>a") == Tokens{9, 1, 9});
    CHECK(tokenizer.encode("a中文b") == Tokens{9, 0, 7});
    CHECK(tokenizer.encode("c a") == Tokens{5, 12, 6});
  }

  TEST_CASE("RoBERTa parts a pair with two separators, and has one token type") {
    Tokens const second = {10};
    auto const framed = small_tokenizer("byte_fallback").frame({9}, &second);
    CHECK(framed.ids == Tokens{1, 9, 0, 0, 10, 0});
    CHECK(framed.types == Tokens(6, 0));
  }

  TEST_CASE("Unigram takes the best sum of scores, after SentencePiece's replacements") {
    auto const tokenizer = small_tokenizer("unigram");
    CHECK(tokenizer.encode("ab abc") == Tokens{6, 2, 3, 7});
    CHECK(tokenizer.decode(Tokens{6, 2, 3, 7}) == "ab abc");
    CHECK(tokenizer.encode("aaa") == Tokens{2, 3, 8});  // a tie
    CHECK(tokenizer.encode("a中文b") == Tokens{2, 3, 0, 4});
    CHECK(tokenizer.encode("Ａ\tx") == Tokens{2, 3, 6});
    CHECK(tokenizer.encode("x\u0301") == Tokens{6});  // a short grapheme goes whole
    CHECK(tokenizer.encode("Ａ\u0301\u0301") == Tokens{2, 3, 0});
  }

  TEST_CASE("an offset is found among the tokens, however the text was rewritten") {
    auto const places = [](char const* name, std::string const& text,
                           std::vector<std::size_t> const& offsets) {
      std::string found;
      for (auto const& place : small_tokenizer(name).encode_with_places(text, offsets).places) {
        found += std::to_string(place.ended) + std::to_string(place.begun) + " ";
      }
      return found;
    };
    CHECK(places("bpe", "e\u0301 a<|im_end|>", {0, 3, 4, 5, 7, 15}) == "00 11 12 22 23 33 ");
    CHECK(places("byte_fallback", "ab a<s>a", {0, 1, 2, 3, 7}) == "00 01 11 12 33 ");
    CHECK(places("unigram", "Ａ  x c", {3, 4, 5, 6, 7}) == "22 22 22 33 33 ");
    CHECK(places("wordpiece", "CAFÉs, a", {5, 6, 8}) == "11 22 33 ");
  }

  TEST_CASE("what is not supported is refused by name") {
    check_refused([] { changed_bpe("NFC", "Nmt"); }, "normalizer Nmt");
    check_refused([] { changed_bpe("\"Split\"", "\"FixedLength\""); }, "pre_tokenizer FixedLength");
    check_refused([] { changed_bpe("Isolated", "Apart"); }, "behavior Apart");
    check_refused([] { changed_bpe("\"BPE\"", "\"Unigram\""); }, "Unigram");
    check_refused([] { changed_bpe("\"ignore_merges\": false", "\"dropout\": 0.1"); }, "dropout");
    check_refused([] { changed_bpe("\"b c\"", "\"b z\""); }, "merge 0 needs 'z'");
    check_refused([] { changed_bpe("\"a\": 0", "\"a\": 99999999999"); }, "the id of 'a'");
    check_refused([] { changed_bpe("\"decoder\":", "decoder:"); }, "tokenizer.json:12:");
  }
}

}  // namespace keel::test
