#pragma once

#include <string>
#include <vector>

#include "spec/yaml.hpp"
#include "temp_dir.hpp"
#include "trainer.hpp"

namespace keel::test {

/// The spec configs/NAME.yaml, with overrides.
inline TrainerSetup scenario(std::string const& name, std::vector<std::string> const& overrides) {
  auto const folder = source_dir() / "configs";
  TrainerSetup setup{.spec = read_file(folder / (name + ".yaml"))};
  auto const model = parse_yaml(setup.spec, name)["model"]["from"].text();
  if (model.ends_with(".yaml")) setup.overrides = {"model.from=" + (folder / model).string()};
  return setup.with(overrides);
}

/// The override that loads tests/fixtures/plugins/NAME.cpp.
inline std::string load_fixture(std::string const& name) {
  return "plugins=[" + (build_dir() / "tests" / ("lib" + name + ".so")).string() + "]";
}

/// The bytes of one part that stay in one space for the whole run.
inline std::int64_t persistent_bytes(Program const& program, Part part, Space space) {
  std::int64_t total = 0;
  for (auto const& buffer : program.plan().buffers) {
    if (buffer.persistent && buffer.part == part && buffer.space == space) total += buffer.bytes;
  }
  return total;
}

}  // namespace keel::test
