#include <keel/options.hpp>

#include "../support/refusal.hpp"
#include "base/suggest.hpp"
#include "base/units.hpp"
#include "spec/yaml.hpp"

using namespace keel;
using test::check_refused;

TEST_SUITE("settings") {
  TEST_CASE("values compare by content") {
    CHECK(parse_yaml("{a: 1, b: [x]}", "a") == parse_yaml("b: [x]\na: 1.0", "b"));
    CHECK(parse_yaml("{a: 1, b: [x]}", "a") != parse_yaml("{a: 1, b: [y]}", "a"));
    CHECK(Value(1) != Value(true));
    CHECK(Value("1") != Value(1));
    check_refused([] { parse_yaml("\na: x", "f")["a"].integer(); },
                  "f:2:4: expected a whole number, but found 'x'");
  }

  TEST_CASE("options are converted and filled in") {
    Options const options = {{"n", OptionType::integer},     {"x", OptionType::number, 2},
                             {"on", OptionType::boolean},    {"size", OptionType::bytes, "1KiB"},
                             {"wait", OptionType::duration}, {"some", OptionType::integers},
                             {"unset", OptionType::text}};
    auto const resolved =
        resolve(options, parse_yaml("{n: 1e3, on: yes, wait: 1m30s, some: 4, x: null}", "f"), "s");
    CHECK(to_string(resolved) ==
          R"({"n": 1000, "x": 2.0, "on": true, "size": 1024, "wait": 90.0, "some": [4]})");
    CHECK(
        resolve(options,
                parse_yaml("{n: '1000', 'on': 'true', size: '1024', wait: '90', some: ['4']}", "f"),
                "s") == resolved);
    CHECK(resolve(options, resolved, "s") == resolved);
  }

  TEST_CASE("a wrong option is refused at its position") {
    Options const options = {
        {.name = "count", .type = OptionType::integer, .required = true, .min = 1, .max = 9},
        {.name = "mode", .type = OptionType::text, .choices = {"host", "disk"}},
        {.name = "list", .type = OptionType::numbers, .max = 1}};
    auto const refuses = [&](char const* yaml, char const* message) {
      check_refused([&] { resolve(options, parse_yaml(yaml, "f"), "s"); }, message);
    };
    refuses("cuont: 1", "f:1:1: unknown key 'cuont' in s. Did you mean 'count'?");
    refuses("{count:1}", "Put a space after the colon.");
    refuses("mode: host", "s.count is required");
    refuses("count: 1.5", "f:1:8: s.count must be a whole number, not 1.5.");
    refuses("count: 0", "must be at least 1");
    refuses("count: 10", "must be at most 9");
    refuses("{count: 1, mode: dsik}", "must be host or disk, not 'dsik'. Did you mean 'disk'?");
    refuses("{count: 1, list: [1, 2]}", "f:1:22: s.list must be at most 1");
    refuses("[1]", "s must be a map");
  }

  TEST_CASE("patterns") {
    CHECK(matches("*q_proj*", "layers.0.q_proj.weight"));
    CHECK(matches("a*b*c", "abbcbc"));
    CHECK(matches("*", ""));
    CHECK_FALSE(matches("*q_proj", "layers.0.q_proj.weight"));
    CHECK_FALSE(matches("a.c", "abc"));
    CHECK_FALSE(matches("*a*a*a*a*a*a*a*a*a*a*a*a*b", std::string(500, 'a')));
  }

  TEST_CASE("sizes and times") {
    CHECK(parse_bytes("6GiB") == std::int64_t{6} << 30);
    CHECK(parse_bytes("6 GB") == 6'000'000'000);
    CHECK(parse_bytes("1.5kib") == 1536);
    for (auto const* bad : {"", "GiB", "-1MB", "6 GX", "6GiB2", "1e400", "9000000PB"})
      CHECK_FALSE(parse_bytes(bad));
    CHECK(parse_duration("3h50m") == 13800);
    CHECK(parse_duration("1d 2 min") == 86520);
    CHECK(parse_duration("03:50:00") == 13800);
    for (auto const* bad : {"", "3:50", "3h50", "m", "-1s"}) CHECK_FALSE(parse_duration(bad));
    CHECK(format_bytes(1023) == "1023 B");
    CHECK(format_bytes(3 << 29) == "1.50 GiB");
    CHECK(format_count(999'999) == "1.00M");
    CHECK(format_flops(8.5e10) == "85.0 GFLOP");
    CHECK(format_duration(59.99) == "1m00s");
    CHECK(format_duration(7800) == "2h10m");
  }

  TEST_CASE("suggestions are made only for near misses") {
    CHECK(suggest("weight_decy", {"lr", "weight_decay"}) == " Did you mean 'weight_decay'?");
    CHECK(suggest("LR", {"eps", "lr"}) == " Did you mean 'lr'?");
    CHECK(suggest("momentum", {"eps", "lr", "betas"}) == " Use eps, lr or betas.");
  }
}
