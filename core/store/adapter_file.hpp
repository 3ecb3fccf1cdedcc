#pragma once

#include <map>
#include <set>

#include "store/adapter_config.hpp"
#include "store/hub_mapping.hpp"
#include "store/safetensors.hpp"

namespace keel {

/// Some rows of a weight, in one of PEFT's adapters.
struct AdaptedRows {
  std::string module;
  std::string target;  // what the config's patterns name: the module, or its experts' parameter
  std::int64_t first = 0;
  std::int64_t count = 0;
  std::int64_t total = 0;
  std::int64_t expert = 0;  // among those that the adapter holds
  std::int64_t experts = 1;
};

/// The tensors of a PEFT adapter, under Transformers' names, and where a model's are among them.
class AdapterFile : public TensorSource {
 public:
  AdapterFile(std::filesystem::path const& folder, Value const& definition);

  AdapterConfig const& config() const { return config_; }
  HubMapping const& mapping() const { return mapping_; }
  Position where() const { return {file_.file().path()}; }
  std::vector<std::string> names() const;

  std::optional<Shape> shape(std::string const& name) const override;
  void read(std::string const& name, std::int64_t first, std::span<float> to) const override;

  /// The tensor that replaces a parameter of the base, alone or with others; or "".
  std::string replacement_of(std::string const& parameter) const;
  /// An entry for each expert, or one in all; none if the weight has no adapter.
  std::vector<AdaptedRows> adapters_of(Graph const& graph, Parameter const& weight) const;

 private:
  std::string first_there(std::vector<std::string> const& weights, char const* ending) const;
  std::string wrapper_of(Graph const& graph, FusedExperts const& fused) const;

  AdapterConfig config_;
  HubMapping mapping_;
  SafetensorsReader file_;
  std::map<std::string, std::string> stored_;
};

}  // namespace keel
