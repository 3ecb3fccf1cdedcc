#include "run/train/rollout_log.hpp"

#include <cstdlib>
#include <fstream>

#include "run/train/log_file.hpp"

namespace keel {

std::filesystem::path cut_rollout_log(std::filesystem::path const& run_dir,
                                      std::int64_t last_step) {
  auto log = run_dir / "rollouts.jsonl";
  if (!std::filesystem::is_regular_file(log) || std::filesystem::is_empty(log)) return log;
  constexpr std::string_view start = "{\"step\":";
  std::ifstream stream(log, std::ios::binary);
  std::uintmax_t bytes = 0;
  for (std::string line; std::getline(stream, line) && !stream.eof(); bytes += line.size() + 1) {
    if (line.starts_with(start) && std::strtoll(&line[start.size()], nullptr, 10) > last_step)
      break;
  }
  if (bytes == 0) {
    std::filesystem::rename(log, name_for_earlier(log));
  } else if (bytes < std::filesystem::file_size(log)) {
    std::filesystem::resize_file(log, bytes);
  }
  return log;
}

}  // namespace keel
