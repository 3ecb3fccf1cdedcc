#include <doctest/doctest.h>

#include <keel/rollouts.hpp>

#include "../support/trainer.hpp"
#include "spec/json.hpp"

namespace keel::test {
namespace {

/// -1 if it abstains.
double reward_of(char const* name, char const* options, char const* row, std::string const& text) {
  auto const& def = shared_catalog()->rewards.at(name);
  RolloutGroup const group{"", parse_json(row, "row"), {}};
  return def
      .score(group, {.ids = Words(text.size()), .text = text},
             resolve(def.options, parse_json(options, "options"), name))
      .value_or(-1);
}

TEST_SUITE("plugins.reward") {
  TEST_CASE("an exact answer is the whole completion, or what a pattern finds last") {
    auto const* const row = R"x({"answer": "Île (a.b)"})x";
    CHECK(reward_of("exact", "{}", row, " Île (a.b)\n") == 1);
    for (auto const* wrong : {"Île (axb)", "île (a.b)", "Île (a.b).", "x\nÎle (a.b)", ""})
      CHECK(reward_of("exact", "{}", row, wrong) == 0);
    CHECK(reward_of("exact", R"({"ignore_case": true})", row, "îLE (A.B)") == 1);
    auto const* const tagged = R"x({"pattern": "<a>(.*?)</a>"})x";
    CHECK(reward_of("exact", tagged, R"({"answer": 7})", "<a>6</a>, no: <a> 7</a>") == 1);
    CHECK(reward_of("exact", tagged, R"({"answer": 7})", "<a>7</a>, no: <a>6</a>") == 0);
    CHECK(reward_of("exact", tagged, R"({"answer": 7})", "7") == 0);
    CHECK(reward_of("exact", R"({"column": "city"})", R"({"city": ["Rome", "Roma"]})", "Roma") ==
          1);
    CHECK(reward_of("exact", "{}", R"({"answer": null})", "") == -1);
    CHECK(reward_of("exact", "{}", R"({"answer": ""})", "") == -1);
    CHECK_THROWS_AS(reward_of("exact", "{}", R"({"solution": 1})", ""), InputError);
  }

  TEST_CASE("a number is the last one, as people write it") {
    auto const* const row = R"({"answer": "2 * 617 = 1234\n#### 1,234"})";
    for (auto const* right : {"1234", "So 5 cost $1,234.", "1234.00", "1.234e3", "7-1234"})
      CHECK_MESSAGE(reward_of("number", "{}", row, right) == 1, right);
    for (auto const* wrong : {"1234 or 5", "-1234", "11234", "1234.5", "1, 234", "none", "1e999"})
      CHECK_MESSAGE(reward_of("number", "{}", row, wrong) == 0, wrong);
    CHECK(reward_of("number", "{}", R"({"answer": -0.5})", "it is −.5") == 1);
    CHECK(reward_of("number", R"({"tolerance": 0.01})", R"({"answer": 3.14159})", "3.14") == 1);
    CHECK_THROWS_AS(reward_of("number", "{}", R"({"answer": "many"})", "1"), InputError);
  }

  TEST_CASE("a regular expression may match nothing, and a long text") {
    CHECK(reward_of("regex", R"({"pattern": "^\\d*$"})", "{}", "") == 1);
    CHECK(reward_of("regex", R"({"pattern": "^\\d*$"})", "{}", "1\na") == 0);
    CHECK(reward_of("regex", R"({"pattern": "^(a|b)*$"})", "{}", std::string(100'000, 'a')) == 1);
    CHECK(last_match("\\d*", "a12b") == "12");
  }

  TEST_CASE("a length scores less the further it is from its target") {
    CHECK(reward_of("length", R"({"target": 4})", "{}", "ab") == 0.5);
    CHECK(reward_of("length", R"({"target": 2, "unit": "characters"})", "{}", "éé") == 1);
    CHECK(reward_of("length", R"({"target": 1, "unit": "words"})", "{}", " a  b\nc d ") == 0.25);
  }
}

}  // namespace
}  // namespace keel::test
