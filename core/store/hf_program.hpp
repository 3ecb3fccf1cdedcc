#pragma once

#include <string>
#include <vector>

namespace keel {

/// Has `hf` bring files of a model on the Hub into its cache. Among several `files`, those that
/// the model lacks are passed over. An empty `revision` is the main one. Returns nothing, or else
/// what went wrong and what to do.
std::string hf_download(std::string const& name, std::string const& revision,
                        std::vector<std::string> const& files);

}  // namespace keel
