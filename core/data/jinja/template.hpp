#pragma once

#include <functional>
#include <keel/value.hpp>
#include <string>
#include <string_view>

#include "data/jinja/expression.hpp"

namespace keel {

/// The part of Jinja that chat templates use, with Transformers' white-space settings. Anything
/// else is an InputError that names it.
class Template {
 public:
  explicit Template(std::string_view source);
  std::string render(Value const& variables) const;

  using Statement = std::function<void(jinja::Scope&, std::string&)>;

 private:
  Statement body_;
};

}  // namespace keel
