#pragma once

#include <cstdint>
#include <filesystem>
#include <string>
#include <string_view>

namespace keel {

/// A whole file or pipe. One that is unreadable or longer than `limit` bytes is an InputError.
std::string read_text_file(std::filesystem::path const& file, std::int64_t limit);

/// Replaces `file` in one step, so that a failure leaves the old one whole. Does not sync.
void write_text_file(std::filesystem::path const& file, std::string_view text);

}  // namespace keel
