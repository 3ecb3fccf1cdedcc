#include "data/files/parquet_reader.hpp"

#include <dlfcn.h>
#include <fmt/core.h>

#include "base/paths.hpp"

namespace keel {

std::unique_ptr<RowReader> open_parquet(std::filesystem::path const& path) {
  auto const module = module_file("libkeel-parquet.so");
  // Never closed: Arrow keeps threads and static objects of its own.
  void* const library = dlopen(module.c_str(), RTLD_NOW | RTLD_LOCAL);
  void* const entry = library != nullptr ? dlsym(library, "keel_open_parquet") : nullptr;
  if (entry == nullptr) {
    auto const cause = std::filesystem::exists(module)
                           ? fmt::format("Keel's module for it does not load: {}", dlerror())
                           : "this Keel was built without Apache Arrow";
    throw InputError({path.string()},
                     fmt::format("is Parquet, and {}. Build with `tools/build --parquet`, which "
                                 "fetches Arrow, or convert the file to JSON Lines.",
                                 cause));
  }
  return std::unique_ptr<RowReader>(
      reinterpret_cast<decltype(&keel_open_parquet)>(entry)(path.c_str()));
}

}  // namespace keel
