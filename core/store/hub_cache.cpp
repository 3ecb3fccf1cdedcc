#include "store/hub_cache.hpp"

#include <algorithm>
#include <cctype>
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

bool is_hub_name(std::string const& text) {
  constexpr std::size_t longest = 96;
  auto const is_part = [](std::string_view part) {
    auto const is_allowed = [](unsigned char c) {
      return std::isalnum(c) != 0 || c == '_' || c == '-' || c == '.';
    };
    return !part.empty() && part.size() <= longest && part[0] != '-' && part[0] != '.' &&
           std::ranges::all_of(part, is_allowed);
  };
  auto const slash = text.find('/');
  return is_part(text.substr(0, slash)) && (slash == text.npos || is_part(text.substr(slash + 1)));
}

std::string hub_cache_entry(std::string const& name) {
  auto flat = "models--" + name;
  if (auto const slash = flat.find('/'); slash != std::string::npos) flat.replace(slash, 1, "--");
  return flat;
}

std::string hub_name_of(fs::path const& folder) {
  auto name = folder.parent_path().parent_path().filename().string();
  if (folder.parent_path().filename() != "snapshots" || !name.starts_with("models--")) return {};
  name.erase(0, name.find("--") + 2);
  if (auto const dashes = name.find("--"); dashes != name.npos) name.replace(dashes, 2, "/");
  return name;
}

std::optional<fs::path> find_in_hub_cache(std::string const& name) {
  auto const model = hub_cache_dir() / hub_cache_entry(name);
  std::error_code ignored;
  if (!fs::is_regular_file(model / "refs/main", ignored)) return std::nullopt;
  auto revision = read_whole_file(model / "refs/main", 1024);
  revision.erase(revision.find_last_not_of(" \r\n") + 1);
  auto folder = model / "snapshots" / revision;
  if (!fs::exists(folder / "config.json", ignored) &&
      !fs::exists(folder / "adapter_config.json", ignored))
    return std::nullopt;
  return folder;
}

}  // namespace keel
