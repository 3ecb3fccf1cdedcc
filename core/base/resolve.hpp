#pragma once

#include <functional>
#include <keel/options.hpp>
#include <string>

namespace keel {

/// What `resolve` throws for a key that no option declares.
class UnknownKey : public InputError {
 public:
  using InputError::InputError;
};

/// A sentence on where an unknown key belongs, or nothing.
using KeyAdvice = std::function<std::string(std::string const& key)>;

/// Like the public resolve, but `advice` comes before a guess at the spelling.
Value resolve(Options const& options, Value const& given, std::string_view where,
              KeyAdvice const& advice);

}  // namespace keel
