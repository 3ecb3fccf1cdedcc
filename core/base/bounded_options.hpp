#pragma once

#include <keel/options.hpp>

namespace keel {

// Options with a lower bound. A null fallback leaves them unset.

inline Option integer_option(char const* name, Value const& fallback, double min,
                             char const* help) {
  return {name, OptionType::integer, fallback, help, false, {}, min};
}

inline Option integers_option(char const* name, double min, char const* help) {
  return {name, OptionType::integers, {}, help, false, {}, min};
}

inline Option number_option(char const* name, Value const& fallback, double min, char const* help) {
  return {name, OptionType::number, fallback, help, false, {}, min};
}

inline Option at_most(double max, Option option) {
  option.max = max;
  return option;
}

inline Option required(Option option) {
  option.required = true;
  return option;
}

}  // namespace keel
