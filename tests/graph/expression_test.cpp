#include "graph/expression.hpp"

#include "../support/mutate.hpp"
#include "../support/refusal.hpp"
#include "spec/yaml.hpp"

using namespace keel;

namespace {

Value value_of(std::string const& text) {
  static auto const names =
      parse_yaml("{hidden: 12, heads: 4, act: gelu, rope: {theta: 5}, none: null}", "names");
  return evaluate(Value(text).at({"f", 1, 1}), names);
}

struct Term {
  std::string text;
  std::int64_t value = 0;
  int precedence = 2;  // 0 for a sum, 1 for a product
};

/// Random integer arithmetic, written with only the brackets that precedence needs.
Term random_term(std::mt19937& random, int depth) {
  if (depth == 0) {
    auto const number = static_cast<std::int64_t>(random() % 9);
    return number == 4 ? Term{"heads", 4} : Term{std::to_string(number), number};
  }
  auto const a = random_term(random, depth - 1);
  auto const b = random_term(random, static_cast<int>(random() % depth));
  auto const joined = [&](char const* op, int precedence, std::int64_t value) {
    return Term{(a.precedence < precedence ? "(" + a.text + ")" : a.text) + op +
                    (b.precedence <= precedence ? "(" + b.text + ")" : b.text),
                value, precedence};
  };
  auto const remainder = b.value == 0 ? 0 : (a.value % b.value + b.value) % b.value;
  switch (random() % (b.value == 0 ? 3 : 5)) {
    case 0: return joined(" + ", 0, a.value + b.value);
    case 1: return joined("-", 0, a.value - b.value);
    case 2: return joined("*", 1, a.value * b.value);
    case 3: return joined(" % ", 1, remainder);
    default: return joined(" // ", 1, (a.value - remainder) / b.value);
  }
}

}  // namespace

TEST_SUITE("graph.expression") {
  TEST_CASE("lists are bounded") {
    test::check_refused([] { value_of("[1, 2][2]"); }, "a list of 2 has no item 2");
    test::check_refused([] { value_of("heads[0]"); }, "needs a list");
    test::check_refused([] { value_of("range(1e9)"); }, "up to 1000");
    test::check_refused([] { value_of("[[j for j in [1]] for i in [1]]"); }, "cannot hold another");
    test::check_refused([] { value_of("[i for i in [1] if [j for j in [1]]]"); }, "cannot hold");
  }

  TEST_CASE("values") {
    for (auto const& [text, wanted] : std::initializer_list<std::pair<char const*, char const*>>{
             {"hidden / heads", "3"},
             {"hidden / 8", "1.5"},
             {"-2 ** 2", "-4"},
             {"2 ** -1", "0.5"},
             {"2 ** 3 ** 2", "512"},
             {"1e-3 * 1_000", "1.0"},
             {"ceil(hidden / 5)", "3"},
             {"max(1, heads, 2) + min(0.5, 1)", "4.5"},
             {"sqrt(heads)", "2.0"},
             {"rope.theta", "5"},
             {"[3, [5, 7]][1][heads - 3] ** 2", "49"},
             {"[2 * heads for heads in range(heads) if heads != 1]", "[0, 4, 6]"},
             {"sum([i > 1 for i in [j + 1 for j in range(3)]])", "2"},
             {"rope.kind or none.kind or 7", "7"},
             {"1 < heads < 4", "false"},
             {"1 < heads <= 4", "true"},
             {"not heads == 3 and true", "true"},
             {"act in ['relu', 'gelu']", "true"},
             {"act not in [\"gelu\"]", "false"},
             {"missing if false else 1 if none else [heads, null]", "[4, null]"}}) {
      CHECK(to_string(value_of(text)) == wanted);
    }
  }

  TEST_CASE("mistakes") {
    auto const refuses = [](std::string const& text, char const* message) {
      test::check_refused([&] { value_of(text); }, message);
    };
    refuses("hiden / 2", "f:1:1: unknown name 'hiden'. Did you mean 'hidden'?");
    refuses("sqr(2)", "Did you mean 'sqrt'?");
    refuses("act + 1", "needs a number here, not 'gelu'");
    refuses("1 / 0", "divides by zero");
    refuses("sqrt(-1)", "not a finite number");
    refuses("10 ** 400", "not a finite number");
    refuses("(1 + 2", "expected ')' at its end");
    refuses("1 2", "expected an operator");
    refuses("1e-4x", "'1e-4x' is not a number");
    refuses("1 if true", "expected 'else'");
    refuses("heads.x", "heads is not a map");
    refuses(std::string(40, '(') + "1" + std::string(40, ')'), "limit of 32 levels");
    refuses(std::string(3000, '1'), "limit of 2000 characters");
  }

  TEST_CASE("random arithmetic agrees with C++, and its mangled forms are at worst refused") {
    std::mt19937 random(3);
    for (int i = 0; i < 1000; ++i) {
      auto const term = random_term(random, 4);
      CAPTURE(term.text);
      CHECK(value_of(term.text).integer() == term.value);
      try {
        value_of(test::mutated(term.text, random));
      } catch (InputError const& error) {
        CHECK(std::string(error.what()).starts_with("f:1:1: "));
      }
    }
  }
}
