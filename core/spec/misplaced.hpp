#pragma once

#include <keel/options.hpp>
#include <string>

namespace keel {

bool declares(Options const& options, std::string const& key);

/// "Did you mean data.seq_len?" if a section of the spec has this key, else nothing.
std::string advise_section(std::string const& key);

}  // namespace keel
