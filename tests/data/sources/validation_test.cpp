#include <doctest/doctest.h>

#include <algorithm>
#include <cmath>
#include <numeric>
#include <set>

#include "../../support/refusal.hpp"
#include "data/sources/held_out.hpp"
#include "source_samples.hpp"

namespace keel::test {
namespace {

namespace fs = std::filesystem;
using Lengths = std::vector<std::int64_t>;

/// The text of a causal model's windows.
std::string text_of(Dataset const& data) {
  std::string text;
  for (std::int64_t window = 0; window < data.size(); ++window) {
    auto const own = ids_at(data, window);
    text.append(own.begin() + (window > 0 ? 1 : 0), own.end());
  }
  return text;
}

Value named(fs::path const& file, std::string const& name) {
  return mix_part(file).with("name", name);
}

}  // namespace

TEST_SUITE("data.validation") {
  TEST_CASE("a fraction parts any number of items, and keeps both in order") {
    for (int const items : {1, 2, 3, 10, 97, 100}) {
      for (double const fraction : {0.01, 0.07, 0.3, 0.5, 0.8, 0.99}) {
        HeldOut const split(items, fraction, 5);
        Lengths held;
        Lengths kept;
        for (int item = 0; item < items; ++item) (split.holds(item) ? held : kept).push_back(item);
        REQUIRE(std::ssize(held) == (items * std::lround(100 * fraction) + 99) / 100);
        REQUIRE(std::ssize(held) == split.held());
        for (int i = 0; i < split.held(); ++i) REQUIRE(split.held_item(i) == held[i]);
        for (int i = 0; i < split.kept(); ++i) REQUIRE(split.kept_item(i) == kept[i]);
      }
    }
  }

  TEST_CASE("a fraction of rows is a sample that the seed fixes") {
    DataSetup setup;
    setup.data.valid = 0.1;
    auto const sets = setup.open("d.jsonl", numbered_rows(0, 200));
    auto const held = first_ids(*sets.valid);
    REQUIRE(held.size() == 20);
    CHECK(std::ranges::count_if(held, [](int row) { return row < 100; }) == 10);
    Ints all;
    std::ranges::merge(held, first_ids(*sets.train), std::back_inserter(all));
    Ints expected(200);
    std::iota(expected.begin(), expected.end(), 0);
    CHECK(all == expected);

    CHECK(first_ids(*setup.open().valid) == held);
    setup.seed = 1;
    auto const other = setup.open();
    CHECK(first_ids(*other.valid) != held);
    CHECK(other.fingerprint != sets.fingerprint);
    CHECK(other.valid_fingerprint != sets.valid_fingerprint);
    setup.data.holds_out_end = true;
    CHECK(first_ids(*setup.open().valid) == Ints(expected.begin() + 180, expected.end()));
  }

  TEST_CASE("a fraction of text takes whole rows or files, or else the end") {
    DataSetup setup;
    setup.data.valid = 0.25;
    std::vector<std::string> texts;
    for (char letter = 'a'; letter < 'u'; ++letter) texts.emplace_back(9, letter);
    auto const letters_in = [](Dataset const& data) {
      auto text = text_of(data);
      std::erase(text, '\n');
      return std::multiset(text.begin(), text.end());
    };
    auto const sets = setup.open("d.jsonl", text_rows(texts));
    auto const held = letters_in(*sets.valid);
    auto const kept = letters_in(*sets.train);
    CHECK(held.size() == 45);
    CHECK(*held.begin() < 'e');
    for (auto const& text : texts)
      CHECK(std::set{held.count(text[0]), kept.count(text[0])} == std::set<std::size_t>{0, 9});

    for (auto const& text : texts) setup.dir.write("files/" + text + ".txt", text);
    setup.data.train = (setup.dir / "files/*.txt").string();
    CHECK(letters_in(*setup.open().valid) == held);
    setup.data.valid = 0.1;
    CHECK(text_of(*setup.open("a.txt", "abcdefghijklmnopqrstuvwxyz0123").valid) == "123");
  }

  TEST_CASE("the end of a file that is sorted by class is warned of, and a sample is fair") {
    DataSetup setup("bert", "{head: classifier}");
    setup.data.valid = 0.2;
    std::string sorted = "text,label\n";
    for (int row = 0; row < 100; ++row) sorted += row < 50 ? "a,0\n" : "a,1\n";
    auto const sets = setup.open("d.csv", sorted);
    int ones = 0;
    for (int row = 0; row < 20; ++row) ones += setup.at(*sets.valid, row)["labels"][0];
    CHECK(ones == 10);
    CHECK(sets.warnings.empty());
    setup.data.holds_out_end = true;
    CHECK(setup.open().warnings.at(0).find("class 1 has 100% of the rows") != std::string::npos);
  }

  TEST_CASE("a validation file is left out of training, however data.train comes to it") {
    DataSetup setup;
    auto const train = setup.dir.write("data/train.jsonl", numbered_rows(0, 3));
    auto const valid = setup.dir.write("data/valid.jsonl", numbered_rows(7, 3));
    setup.data.valid = valid.string();
    setup.data.train = train.string();
    auto const honest = setup.open().fingerprint;
    auto const other = setup.dir / "data/other.jsonl";
    setup.data.train = (setup.dir / "data/*.jsonl").string();
    SUBCASE("a glob") {}
    SUBCASE("a link") { fs::create_symlink(valid, other); }
    SUBCASE("a hard link") { fs::create_hard_link(valid, other); }
    SUBCASE("a copy") { fs::copy_file(valid, other); }
    SUBCASE("a list") { setup.data.train = Value::list({valid.string(), train.string()}); }
    SUBCASE("a mix") { setup.data.train = Value::list({mix_part(valid, 3), mix_part(train)}); }
    auto const sets = setup.open();
    CHECK(first_ids(*sets.train) == Ints{0, 1, 2});
    CHECK(first_ids(*sets.valid) == Ints{7, 8, 9});
    CHECK(sets.fingerprint == honest);
    CHECK(sets.notes.at(0).find("which data.valid has too") != std::string::npos);
  }

  TEST_CASE("training on nothing but the validation file has to be asked for by its name") {
    DataSetup setup;
    auto const file = setup.dir.write("rows.jsonl", numbered_rows(0, 3));
    setup.data.train = setup.data.valid = file.string();
    CHECK(setup.open().train->size() == 3);
    setup.data.train = (setup.dir / "*.jsonl").string();
    check_refused([&] { setup.open(); }, "nothing is left to train on");
  }

  TEST_CASE("a file that data.train has twice holds out the same rows, or is refused") {
    DataSetup setup;
    setup.data.valid = 0.2;
    auto const file = setup.dir.write("a.jsonl", numbered_rows(0, 10));
    setup.dir.write("b.jsonl", numbered_rows(10, 10));
    setup.data.train = Value::list({mix_part(file), mix_part(file)});
    auto const held = first_ids(*setup.open().valid);
    CHECK(std::set(held.begin(), held.end()).size() == 2);
    setup.data.train = Value::list({mix_part(file), mix_part(setup.dir / "*.jsonl")});
    check_refused([&] { setup.open(); }, "a.jsonl twice");
  }

  TEST_CASE("named sets of different kinds are whole, and lie end to end") {
    DataSetup setup;
    auto const rows = setup.dir.write("a.jsonl", numbered_rows(10, 3));
    auto const text = setup.dir.write("b.txt", "abcdefghi");
    auto const tiny = setup.dir.write("c.txt", "xy");
    setup.data.valid = Value::list({named(rows, "task"), named(text, "general"), mix_part(tiny)});
    auto const sets = setup.open("train.jsonl", numbered_rows(0, 2));
    REQUIRE(sets.named_valid.size() == 2);
    CHECK(sets.named_valid[0].name == "task");
    CHECK(first_ids(*sets.named_valid[0].data) == Ints{10, 11, 12});
    CHECK(text_of(*sets.named_valid[1].data) == "abcdefghi");
    CHECK(first_ids(*sets.valid) == Ints{10, 11, 12, 'a', 'g', 'x'});
    CHECK(setup.at(*sets.valid, 5)["labels"] == Ints{'y', -100, -100, -100, -100, -100});

    CHECK(setup.open("train.jsonl", numbered_rows(0, 5)).valid_fingerprint ==
          sets.valid_fingerprint);
    setup.dir.write("c.txt", "xz");
    CHECK(setup.open().valid_fingerprint != sets.valid_fingerprint);
    setup.data.valid = Value::list({named(rows, "task").with("weight", 2)});
    check_refused([&] { setup.open(); }, "Leave the weights out");
    setup.data.valid = text.string();
    CHECK(setup.open().named_valid.empty());
  }
}

}  // namespace keel::test
