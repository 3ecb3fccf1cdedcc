#pragma once

#include <filesystem>
#include <keel/stamp.hpp>
#include <string>
#include <vector>

namespace keel {

/// Whether the file begins as a program or library does.
bool is_elf(std::filesystem::path const& file);

/// The stamps in a shared object's notes, read without loading it: none if it is no plugin.
/// A file that is not a whole shared object for this kind of machine is an InputError.
std::vector<Stamp> read_stamps(std::filesystem::path const& file);

/// Why code with the stamp `plugin` cannot be loaded beside `core`, or nothing if it can.
std::string stamp_mismatch(Stamp const& plugin, Stamp const& core);

}  // namespace keel
