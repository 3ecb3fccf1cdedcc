#pragma once

#include <filesystem>
#include <optional>
#include <string>

namespace keel {

/// Where `hf download` keeps models, by the environment variables that it reads.
std::filesystem::path hub_cache_dir();

/// The folder of the main revision of a model such as "Qwen/Qwen3-0.6B", if the cache has it.
std::optional<std::filesystem::path> find_in_hub_cache(std::string const& name);

}  // namespace keel
