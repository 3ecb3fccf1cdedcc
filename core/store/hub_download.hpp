#pragma once

#include <filesystem>
#include <string>

// Of processes that share the cache and want one model, as a job's ranks do, only one runs `hf`.
// Each function throws an InputError, with no position, if it cannot get what it is asked for.
namespace keel {

/// The model's folder in the cache, with all that Keel reads of it but the weights.
std::filesystem::path download_settings(std::string const& name);

/// Adds the weights to such a folder.
void download_weights(std::string const& name, std::filesystem::path const& folder);

}  // namespace keel
