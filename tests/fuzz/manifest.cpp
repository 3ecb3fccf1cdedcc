// A checkpoint's manifest either reads back as itself or is refused.
//
// Seeds: tests/fixtures/checkpoint-v1/checkpoints/*/manifest.json

#include <cstdlib>

#include "store/checkpoint_manifest.hpp"

extern "C" int LLVMFuzzerTestOneInput(std::uint8_t const* data, std::size_t size) {
  std::string_view const text(reinterpret_cast<char const*>(data), size);
  keel::Manifest manifest;
  try {
    manifest = keel::parse_manifest(text, "manifest.json");
  } catch (keel::InputError const&) {
    return 0;
  }
  auto const written = keel::seal(keel::to_json(manifest));
  keel::check_seal(written, "written.json");
  if (keel::parse_manifest(written, "written.json") != manifest) std::abort();
  return 0;
}
