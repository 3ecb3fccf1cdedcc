#pragma once

#include <filesystem>
#include <keel/value.hpp>
#include <string>
#include <vector>

#include "spec/catalog.hpp"

namespace keel {

/// Keel's own ops and kernels, then the plugins of `loaded_plugins(files)`. Starts neither MPI nor
/// Kokkos. A missing file, a library that is no plugin, a wrong stamp and a name that is taken are
/// InputErrors.
Catalog load_catalog(std::vector<std::string> const& files = {});

/// Likewise for a spec's `plugins`: null, a path or a list, whose positions go into messages.
Catalog load_catalog_for(Value const& files);

/// The plugins that come with Keel, those in the folders of KEEL_PLUGIN_PATH, then the user's
/// `files`: each once, by its real path, in loading order.
std::vector<std::filesystem::path> loaded_plugins(std::vector<std::string> const& files);

/// Checks one plugin's stamp, loads it for good, and lets it add what it offers.
void load_plugin(std::filesystem::path const& file, Registry& registry);

}  // namespace keel
