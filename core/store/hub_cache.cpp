#include "store/hub_cache.hpp"

#include <cstdlib>

#include "base/file.hpp"

namespace keel {

namespace fs = std::filesystem;

fs::path hub_cache_dir() {
  std::pair<char const*, char const*> const places[] = {{"HF_HUB_CACHE", ""},
                                                        {"HUGGINGFACE_HUB_CACHE", ""},
                                                        {"HF_HOME", "/hub"},
                                                        {"XDG_CACHE_HOME", "/huggingface/hub"}};
  auto const* const set_home = std::getenv("HOME");
  std::string const home = set_home != nullptr ? set_home : ".";
  for (auto const& [variable, below] : places) {
    auto const* const value = std::getenv(variable);
    if (value == nullptr || *value == '\0') continue;
    auto folder = std::string(value) + below;
    if (folder.starts_with("~/")) folder.replace(0, 1, home);
    return fs::absolute(folder);
  }
  return fs::absolute(home + "/.cache/huggingface/hub");
}

std::optional<fs::path> find_in_hub_cache(std::string const& name) {
  auto flat = "models--" + name;
  if (auto const slash = flat.find('/'); slash != std::string::npos) flat.replace(slash, 1, "--");
  auto const model = hub_cache_dir() / flat;
  std::error_code ignored;
  if (!fs::is_regular_file(model / "refs/main", ignored)) return std::nullopt;
  auto revision = read_whole_file(model / "refs/main", 1024);
  revision.erase(revision.find_last_not_of(" \r\n") + 1);
  auto folder = model / "snapshots" / revision;
  if (!fs::exists(folder / "config.json", ignored)) return std::nullopt;
  return folder;
}

}  // namespace keel
