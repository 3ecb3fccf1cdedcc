#include "base/paths.hpp"

#include <dlfcn.h>

#include <stdexcept>

namespace keel {
namespace {

namespace fs = std::filesystem;

fs::path find_library_dir() {
  Dl_info info{};
  if (dladdr(reinterpret_cast<void const*>(&find_library_dir), &info) == 0) return {};
  std::error_code ignored;
  return fs::canonical(info.dli_fname, ignored).parent_path();
}

// The loader's path may be relative, so resolve it before anyone can change the working directory.
fs::path const library_dir = find_library_dir();

/// The library lies in PREFIX/lib, in a folder of that (a triplet's, or a wheel's for one
/// instruction set), or in BUILD/core.
fs::path shared_dir(char const* name) {
  auto const parent = library_dir.parent_path();
  for (auto const& prefix : {parent, parent.parent_path()}) {
    auto const shared = prefix / "share" / "keel";
    if (fs::is_directory(shared)) return fs::weakly_canonical(shared / name);
  }
  throw std::runtime_error(
      "this installation is incomplete: " + (parent / "share" / "keel").string() + " is missing");
}

}  // namespace

fs::path plugins_dir() {
  auto const installed = library_dir / "keel" / "plugins";
  return fs::is_directory(installed) ? installed : library_dir.parent_path() / "plugins";
}

fs::path module_file(char const* name) { return library_dir / name; }

fs::path models_dir() { return shared_dir("models"); }

fs::path configs_dir() { return shared_dir("configs"); }

fs::path templates_dir() { return shared_dir("templates"); }

fs::path pkgconfig_dir() {
  auto const own = library_dir / "pkgconfig";
  return fs::is_directory(own) ? own : library_dir.parent_path() / "pkgconfig";
}

}  // namespace keel
