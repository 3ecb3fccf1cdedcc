#pragma once

#include <filesystem>
#include <string>
#include <string_view>
#include <vector>

#include "spec/spec.hpp"

namespace keel {

/// A spec as the user wrote it, with overrides applied, but not yet checked.
struct SpecDocument {
  Value settings;
  /// The settings before each override of a `name`. They tell which options were meant for a
  /// plugin that has been replaced.
  std::vector<Value> earlier = {};
  std::string name = "run";  // of its file, for the default output.dir
  /// For each override that unset a key in a section that is not there, the settings with that
  /// section made. They serve only to check the key's spelling.
  std::vector<Value> unsettings = {};
};

/// Each override is KEY=VALUE. Paths become absolute: the file's against its folder, the
/// overrides' against the working directory.
SpecDocument load_spec(std::filesystem::path const& file,
                       std::vector<std::string> const& overrides = {});

/// As if `file` held `text`.
SpecDocument parse_spec(std::string_view text, std::filesystem::path const& file,
                        std::vector<std::string> const& overrides = {});

/// The `plugins` list, which has to be loaded before the rest can be checked.
std::vector<std::filesystem::path> plugin_files(SpecDocument const& document);

/// Checks every key. `read_spec({spec.resolved}, catalog)` gives `spec` again.
Spec read_spec(SpecDocument const& document, Catalog const& catalog);

/// A value that names a model, made absolute as model.from is.
Value located_model(Value const& name);
/// Likewise any other path.
Value located_path(Value const& path);

}  // namespace keel
