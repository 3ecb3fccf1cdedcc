#pragma once

#include <filesystem>
#include <keel/value.hpp>
#include <string>

namespace keel {

/// Whether `path` holds a PEFT adapter, and no model.
bool is_adapter_folder(std::filesystem::path const& path);

/// The adapter_config.json of a folder. Modules have Transformers' names.
class AdapterConfig {
 public:
  /// Refuses what Keel does not implement.
  explicit AdapterConfig(std::filesystem::path const& folder);

  /// With PEFT's defaults; a flag is never null.
  Value const& operator[](std::string_view key) const { return config_[key]; }

  std::int64_t rank_of(std::string const& module) const;
  double alpha_of(std::string const& module) const;
  /// Whether a key's list names the module, by all of its name or by the last parts.
  bool lists(char const* key, std::string const& module) const;
  /// Whether PEFT trains this tensor of the base in full.
  bool trains(std::string const& tensor) const;

 private:
  Value const& by_pattern(char const* key, std::string const& module, char const* otherwise) const;

  Value config_;
};

}  // namespace keel
