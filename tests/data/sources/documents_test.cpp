#include <doctest/doctest.h>

#include "../../support/refusal.hpp"
#include "data/files/array_file.hpp"
#include "data/files/text_reader.hpp"
#include "source_samples.hpp"

namespace keel::test {
namespace {

constexpr int no = ignored_label;
using Lengths = std::vector<std::int64_t>;

/// Writes corpus.bin and corpus.idx. `documents` are the sequences at which they start, and the
/// end.
Value megatron(DataSetup const& setup, std::vector<std::vector<std::uint16_t>> const& sequences,
               Lengths const& documents) {
  std::string ids;
  Ints lengths;
  Lengths pointers;
  for (auto const& sequence : sequences) {
    lengths.push_back(static_cast<int>(sequence.size()));
    pointers.push_back(std::ssize(ids));
    ids += bytes_of(sequence);
  }
  setup.dir.write("corpus.idx",
                  std::string("MMIDIDX\0\0", 9) + bytes_of(Lengths{1}) + '\x08' +
                      bytes_of(Lengths{std::ssize(sequences), std::ssize(documents)}) +
                      bytes_of(lengths) + bytes_of(pointers) + bytes_of(documents));
  return setup.dir.write("corpus.bin", ids).string();
}

}  // namespace

TEST_SUITE("data.documents") {
  TEST_CASE("each row of text has one start token and one end token") {
    DataSetup setup("llama", "{}", 7);
    setup.tokenizer = abc_tokenizer();
    CHECK(ids_at(*setup.open("d.jsonl", text_rows({"abc", "ca</s>"})).train, 0) ==
          Ints{0, 5, 4, 1, 0, 4, 2, 1});
    setup.data.train = Value::list({setup.dir.write("a.txt", "c").string(),
                                    setup.dir.write("b.jsonl", text_rows({"a"})).string(),
                                    setup.dir.write("c.txt", "bbb").string()});
    auto const sets = setup.open();
    CHECK(ids_at(*sets.train, 0) == Ints{4, 1, 0, 2, 1, 3, 3, 3});
    CHECK(sets.train->documents(0) == Lengths{2, 3, 2});
  }

  TEST_CASE("rows of text do not see each other, whatever tokens they hold") {
    DataSetup setup("llama", "{}", 9);
    setup.tokenizer = abc_tokenizer("<turn>");
    auto sets = setup.open("d.jsonl", text_rows({"a<turn>c<turn>", "b</s>b"}));
    CHECK(sets.has_documents);
    CHECK(sets.train->documents(0) == Lengths{5, 4});
    CHECK(setup.at(*sets.train, 0)["labels"] == Ints{2, 6, 4, 6, no, 3, 1, 3, 6});

    setup.data.documents = true;
    CHECK(setup.open().train->documents(0) == Lengths{5, 4});
    setup.data.documents = false;
    sets = setup.open();
    CHECK(!sets.has_documents);
    CHECK(setup.at(*sets.train, 0)["labels"] == Ints{2, 6, 4, 6, 0, 3, 1, 3, 6});
  }

  TEST_CASE("without an end-of-text token a row ends with its newline, and the last is kept") {
    DataSetup setup;
    auto const sets = setup.open("d.jsonl", text_rows({"ab", "", "cd", "efg"}));
    REQUIRE(sets.train->size() == 2);
    CHECK(sets.train->documents(0) == Lengths{3, 1, 2});
    CHECK(setup.at(*sets.train, 0)["labels"] == Ints{'b', '\n', no, no, 'd', '\n'});
    CHECK(setup.at(*sets.train, 1)["labels"] == Ints{no, 'f', 'g', no, no, no});
  }

  TEST_CASE("the fingerprint shows borders, unless the end-of-text tokens show them already") {
    DataSetup setup;
    setup.tokenizer = abc_tokenizer();
    auto const fingerprint = [&](std::vector<std::string> const& texts, bool documents) {
      setup.data.documents = documents;
      return setup.open("d.jsonl", text_rows(texts)).fingerprint;
    };
    CHECK(fingerprint({"aa", "cc"}, true) == fingerprint({"aa", "cc"}, false));
    CHECK(fingerprint({"aa</s><s>cc"}, false) == fingerprint({"aa", "cc"}, false));
    CHECK(fingerprint({"aa</s><s>cc"}, true) != fingerprint({"aa", "cc"}, true));
  }

  TEST_CASE("plain text is parted at files and end-of-text tokens if asked, but not at turns") {
    DataSetup setup("llama", "{}", 9);
    setup.data.documents = true;
    check_refused([&] { setup.open("a.txt", "some long text"); }, "no end-of-text token");
    setup.tokenizer = abc_tokenizer("<turn>");
    setup.dir.write("a.txt", "c<turn>c</s>a");
    setup.dir.write("b.txt", "b<turn>bb");
    setup.data.train = (setup.dir / "*.txt").string();
    CHECK(setup.open().train->documents(0) == Lengths{4, 2, 3});

    Ints const stored = {4, 1, 1, 4, 6, 4, 1, 2, 2, 2};
    auto const sets = setup.open("ids.npy", npy_header({'i', 4}, 10) + bytes_of(stored));
    CHECK(sets.train->documents(0) == Lengths{2, 1, 4, 2});
    CHECK(setup.at(*sets.train, 0)["labels"] == Ints{1, no, no, 6, 4, 1, no, 2, 2});
    setup.data.documents.reset();
    CHECK(!setup.open().has_documents);
  }

  TEST_CASE("a Megatron index says where documents end") {
    DataSetup setup("llama", "{}", 8);
    setup.tokenizer = abc_tokenizer();
    setup.data.documents = true;
    setup.data.train = megatron(setup, {{7, 1}, {8, 9}, {10, 11, 12}, {13, 14}}, {0, 2, 2, 3, 4});
    auto const sets = setup.open();
    CHECK(sets.train->documents(0) == Lengths{4, 3, 1});
    CHECK(setup.at(*sets.train, 0)["labels"] == Ints{1, 8, 9, no, 11, 12, no, 14});
    setup.data.train = megatron(setup, {{7, 1}, {8, 9}}, {0, 3});
    check_refused([&] { setup.open(); }, "corpus.idx: has a document that starts at sequence 3");
  }

  TEST_CASE("every window of a long stream has the borders of its rows") {
    DataSetup setup("llama", "{}", 700);
    std::vector<std::string> texts;
    for (int row = 0; row < 3000; ++row) texts.emplace_back(row % 7 == 0 ? "xyz" : "");
    texts.emplace_back("x");
    setup.data.valid = 0.3;
    auto const sets = setup.open("d.jsonl", text_rows(texts));
    for (Dataset const* data : {static_cast<Dataset*>(sets.train.get()), sets.valid.get()}) {
      for (std::int64_t window = 0; window < data->size(); ++window) {
        auto const own = ids_at(*data, window);
        Lengths expected = {0};
        for (std::size_t at = 0; at < std::min<std::size_t>(own.size(), 700); ++at) {
          if (at > 0 && own[at - 1] == '\n') expected.push_back(0);
          ++expected.back();
        }
        CHECK(data->documents(window) == expected);
      }
    }
  }

  TEST_CASE("rows that are not joined are one example each, or several if they are long") {
    DataSetup setup("llama", "{}", 4);
    setup.tokenizer = abc_tokenizer();
    setup.data.join_rows = false;
    auto const sets = setup.open("d.jsonl", text_rows({"a", "cccccb", "b"}));
    CHECK(!sets.has_documents);
    REQUIRE(sets.train->size() == 4);
    CHECK(setup.at(*sets.train, 0)["labels"] == Ints{2, 1, no, no});
    CHECK(setup.at(*sets.train, 1)["labels"] == Ints{4, 4, 4, 4});
    CHECK(setup.at(*sets.train, 2)["labels"] == Ints{4, 3, 1, no});
    CHECK(ids_at(*sets.train, 3) == Ints{0, 3, 1});
  }

  TEST_CASE("a masked model gets each row inside its own special tokens") {
    DataSetup setup("bert", "{vocab: 14}");
    setup.tokenizer = small_tokenizer("wordpiece");
    auto const sets = setup.open("d.jsonl", text_rows({"a b", "b a a a b"}));
    REQUIRE(sets.train->size() == 3);
    std::vector<Ints> const whole = {{2, 5, 6, 3}, {2, 6, 5, 5, 5, 3}, {2, 6, 3}};
    for (int i = 0; i < 3; ++i) {
      auto example = setup.at(*sets.train, i);
      REQUIRE(example["tokens"] == Ints{static_cast<int>(whole[i].size())});
      for (std::size_t at = 0; at < whole[i].size(); ++at)
        CHECK(example[example["labels"][at] != no ? "labels" : "input_ids"][at] == whole[i][at]);
    }
  }

  TEST_CASE("text with no end of a word is refused just past the limit") {
    DataSetup setup;
    setup.tokenizer = abc_tokenizer();
    check_refused([&] { setup.open("a.txt", std::string(max_passage_bytes + 1, 'a')); },
                  "no end of a word in 64");
  }
}

}  // namespace keel::test
