#pragma once

#include <cstdint>
#include <optional>
#include <string>
#include <string_view>
#include <vector>

namespace keel {

/// "512 B", "1.50 GiB".
std::string format_bytes(std::int64_t bytes);

/// "950", "8.13M", "70.6G".
std::string format_count(double count);

/// "85.0 GFLOP".
std::string format_flops(double flops);

/// "12.0ms", "4.5s", "3m05s", "2h10m".
std::string format_duration(double seconds);

/// "1 rank", "2 ranks". By default the plural has an s.
std::string counted(std::int64_t count, std::string const& noun, std::string const& plural = {});

/// "rank 3" or "ranks 0-3, 8", cut short if it would not fit a line. They must be rising.
std::string name_ranks(std::vector<int> const& ranks);

/// "6GiB", "6 GB" or "1.5k". Units with an `i` are powers of 1024, the others of 1000.
std::optional<std::int64_t> parse_bytes(std::string_view text);

/// "90s", "3h50m" or Slurm's "03:50:00", in seconds.
std::optional<double> parse_duration(std::string_view text);

}  // namespace keel
