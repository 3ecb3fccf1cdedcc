#pragma once

#include <filesystem>

// What Keel ships is found from the place of its library, so an installation can be moved.

namespace keel {

/// The plugins that come with Keel.
std::filesystem::path plugins_dir();

/// A part of Keel that is loaded on demand, and may not have been built.
std::filesystem::path module_file(char const* name);

/// The model files that `model.from` knows by name.
std::filesystem::path models_dir();

/// The example specs.
std::filesystem::path configs_dir();

/// The files that `keel new-plugin` copies.
std::filesystem::path templates_dir();

/// The folder of keel.pc, which plugins are built against.
std::filesystem::path pkgconfig_dir();

}  // namespace keel
