#include <cmath>

#include "../support/mutate.hpp"
#include "../support/refusal.hpp"
#include "../support/temp_dir.hpp"
#include "parser_checks.hpp"

using namespace keel;
using test::check_refused;

namespace {

Value yaml(std::string const& text) { return parse_yaml(text, "f"); }

void refuses(std::string const& text, char const* message) {
  check_refused([&] { yaml(text); }, message);
}

Value random_value(std::mt19937& random, int depth) {
  static std::vector<std::string> const texts = {
      "", "null", "true", "1e3", "a: b", "\"\\\n\t\x01", "é漢😀", " #x ", "*a"};
  Value::List items;
  Value::Map entries;
  switch (random() % (depth > 0 ? 7 : 5)) {
    case 0: return {};
    case 1: return random() % 2 == 0;
    case 2: return (static_cast<std::int64_t>(random()) << 30) - (std::int64_t{1} << 61);
    case 3:
      return std::ldexp(static_cast<double>(random()) - 2e9,
                        static_cast<int>(random() % 400) - 200);
    case 4: return texts[random() % texts.size()];
    case 5:
      for (auto n = random() % 4; n > 0; --n) items.push_back(random_value(random, depth - 1));
      return Value::list(items);
    default:
      for (auto const& key : texts) {
        if (random() % 4 == 0) entries.emplace_back(key, random_value(random, depth - 1));
      }
      return Value::map(entries);
  }
}

}  // namespace

TEST_SUITE("spec.syntax") {
  TEST_CASE("numbers as people write them") {
    for (auto const* text : {"1e-4", "1.0e-4", "0.0001", "1E-4", "+.0001"})
      CHECK(yaml(text).number() == 1e-4);
    CHECK(yaml("10_000").integer() == 10000);
    CHECK(yaml("010").integer() == 10);
    CHECK(yaml("0x10").integer() == 16);
    for (auto const* text : {"1e-4x", "_1", "1_", "nan", "inf", "1.2.3", "no", "y"})
      CHECK(yaml(text) == text);
    CHECK(yaml("'1'") == "1");
    CHECK(yaml("!!str 1") == "1");
  }

  TEST_CASE("files as editors save them") {
    auto const wanted = yaml("a: 1\nb:\n  - x\n");
    CHECK(yaml("\xef\xbb\xbf"
               "a: 1\r\nb:\r\n  - x\r\n") == wanted);
    CHECK(yaml("a: 1\rb:\r  - x") == wanted);
    CHECK(yaml("---\na: 1\nb:\n  - x\n...\n") == wanted);
    CHECK(yaml("---\na: 1\nb:\n  - x\n---\n") == wanted);
    CHECK(yaml(std::string("\xff\xfe"
                           "a\0:\0 \0"
                           "1\0",
                           10)) == yaml("a: 1"));
    CHECK(yaml("a: |\n  x\n")["a"] == "x\n");
    CHECK(to_string(yaml("\xef\xbb\xbf"
                         "a: 1\r\nb:  x")["b"]
                        .position()) == "f:2:5");
  }

  TEST_CASE("a map's own keys win over merged ones, and earlier merged ones over later") {
    auto const value =
        yaml("a: &a {x: 1, y: 1}\nb: &b {y: 2, z: 2}\nc: {x: 3, <<: [*a, *b]}\nd: {<<: *a, y: 4}");
    CHECK(value["c"] == yaml("{x: 3, y: 1, z: 2}"));
    CHECK(value["d"] == yaml("{x: 1, y: 4}"));
  }

  TEST_CASE("broken YAML is refused with its position") {
    refuses("a: 1\nb: 2\na: 3", "f:3:1: duplicate key 'a': line 1 has it too");
    refuses("a: \"x\nb: 2\n", "A quote above is never closed");
    refuses("a:\n\tb: 1", "Indent with spaces");
    refuses("a: 1\nb:\u00a0x", "f:2: this line has a no-break space");
    refuses("a:\n \u00a0b: 1", "f:2: this line has a no-break space");
    refuses("```yaml\na: 1\n```", "Remove the Markdown fences");
    refuses("a: *proj", "in quotes");
    refuses("a: 1\n---\nb: 2", "f:3:1: a second YAML document");
    refuses("a: &a [*a]", "inside the value that it names");
    refuses("a: !include b.yaml", "tag '!include' is not supported");
    refuses("[1]: 2", "a key must be a name");
    refuses("<<: 1", "<< merges maps");
    refuses("a: 1\nb: \x04 c", "f:2: not a YAML file");
  }

  TEST_CASE("limits") {
    refuses(std::string(65, '[') + std::string(65, ']'), "limit of 64 levels");
    CHECK_NOTHROW(yaml(std::string(64, '[') + std::string(64, ']')));
    refuses("#" + std::string(1 << 20, ' '), "limit of 1.00 MiB");
    std::string wide = "a0: &a0 [x]\n";
    std::string deep = wide;
    for (int i = 1; i < 70; ++i) {
      auto const start =
          "a" + std::to_string(i) + ": &a" + std::to_string(i) + " [*a" + std::to_string(i - 1);
      wide += start + ", *a" + std::to_string(i - 1) + "]\n";
      deep += start + "]\n";
    }
    refuses(wide, "limit of 200000 values");
    refuses(deep, "limit of 64 levels");
    check_refused([] { parse_json(std::string(100'000, '['), "f"); }, "limit of 64 levels");
  }

  TEST_CASE("JSON") {
    auto const value =
        parse_json("\xef\xbb\xbf{\"a\": 1,\n\"b\": 2\n,\"c\": \"\\ud83d\\ude00\"}", "f");
    CHECK(value == yaml("{a: 1, b: 2, c: 😀}"));
    CHECK(value["b"].position().line == 2);
    check_refused([] { parse_json("{\"a\": 1,\n\"a\": 2}", "f"); }, "f:2: duplicate key 'a'");
    check_refused([] { parse_json("{\n\n\"a\": 1,}", "f"); }, "f:3: not valid JSON");
    check_refused([] { read_json("no/such.json"); }, "no/such.json: cannot read the file");
  }

  TEST_CASE("random values survive printing, as JSON and as YAML") {
    std::mt19937 random(1);
    for (int i = 0; i < 500; ++i) {
      auto const value = random_value(random, 3);
      auto const text = to_string(value);
      CAPTURE(text);
      CHECK(to_string(yaml(text)) == text);
      CHECK(to_string(parse_json(pretty_json(value), "f")) == text);
      CHECK_NOTHROW(test::check_json_text(test::mutated(text, random)));
    }
  }

  TEST_CASE("a mangled spec is refused, or reads back as itself") {
    auto const seed = test::read_file(test::source_dir() / "tests/fuzz/seeds/spec.txt");
    REQUIRE(test::check_spec_text(seed));
    std::mt19937 random(2);
    int accepted = 0;
    for (int i = 0; i < 1000; ++i) {
      auto const text = test::mutated(seed, random);
      CAPTURE(text);
      CHECK_NOTHROW(accepted += test::check_spec_text(text) ? 1 : 0);
    }
    CHECK(accepted > 10);
    CHECK(accepted < 500);
  }
}
