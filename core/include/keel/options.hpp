#pragma once

#include <keel/value.hpp>
#include <optional>
#include <string>
#include <string_view>
#include <vector>

namespace keel {

enum class OptionType {
  boolean,
  integer,
  number,
  text,
  bytes,     // 1024, 6GiB or "6 GB"; resolves to an integer
  duration,  // 90s or 3h50m; resolves to a number of seconds
  integers,  // a list; a single item resolves to a list of one
  numbers,
  texts,
  any,  // whoever reads it checks it
};

/// One declaration serves validation, `keel plugins` and the JSON Schema.
struct Option {
  std::string name;
  OptionType type = OptionType::any;
  Value fallback = {};  // null: unset unless given
  std::string help = {};
  bool required = false;
  std::vector<std::string> choices = {};
  std::optional<double> min = {};  // inclusive; for a list, of each item
  std::optional<double> max = {};
};

using Options = std::vector<Option>;

/// Checks the map `given` and fills in fallbacks. `where` names it in messages, as in "optimizer".
Value resolve(Options const& options, Value const& given, std::string_view where);

/// Whether `name` fits `pattern`, in which `*` matches anything, dots too.
bool matches(std::string_view pattern, std::string_view name);

}  // namespace keel
