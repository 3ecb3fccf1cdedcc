#pragma once

#include <keel/options.hpp>
#include <string>

namespace keel {

struct ObjectiveDef {
  std::string name;
  std::string summary = {};
  Options options = {};
};

}  // namespace keel
