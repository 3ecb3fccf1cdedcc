#pragma once

#include <filesystem>
#include <optional>
#include <string>

namespace keel {

/// Where `hf download` keeps models, by the environment variables that it reads.
std::filesystem::path hub_cache_dir();

/// Whether a text has the form of a model's name on the Hub.
bool is_hub_name(std::string const& text);

/// What the cache calls a model, as in "models--Qwen--Qwen3-0.6B".
std::string hub_cache_entry(std::string const& name);

/// The name of the model whose folder in a cache this is, or nothing.
std::string hub_name_of(std::filesystem::path const& folder);

/// The folder of the main revision of a model such as "Qwen/Qwen3-0.6B", if the cache has it.
std::optional<std::filesystem::path> find_in_hub_cache(std::string const& name);

}  // namespace keel
