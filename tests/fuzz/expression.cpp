// Seeds: tests/fuzz/seeds/expression.txt

#include "graph/expression.hpp"

#include <cstddef>
#include <cstdint>
#include <cstdlib>

extern "C" int LLVMFuzzerTestOneInput(std::uint8_t const* data, std::size_t size) {
  using keel::Value;
  static auto const names = Value::map({{"a", 6},
                                        {"b", 0.5},
                                        {"t", "gelu"},
                                        {"l", Value::list({1, "x"})},
                                        {"m", Value::map({{"k", 2}})},
                                        {"n", Value()}});
  std::string const text(reinterpret_cast<char const*>(data), size);
  try {
    auto const value = keel::evaluate(text, names);
    // A number must print as an expression for itself, which infinity and NaN do not.
    if (value.kind() == Value::Kind::number && keel::evaluate(to_string(value), names) != value)
      std::abort();
  } catch (keel::InputError const&) {
    return 0;
  }
  return 0;
}
