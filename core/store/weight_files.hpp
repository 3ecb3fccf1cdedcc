#pragma once

#include "store/hub_folder.hpp"
#include "store/quantised_tensors.hpp"

namespace keel {

/// The tensors of all of a folder's files, under their stored names. Quantised ones are whole.
class WeightFiles : public TensorSource {
 public:
  explicit WeightFiles(HubFolder const& hub);

  std::vector<std::string> names() const;
  bool has_any(std::vector<std::string> const& names) const;
  SafetensorsReader const& home(std::string const& name) const { return *homes_.at(name); }
  QuantisedTensor const* quantised(std::string const& name) const {
    return quantised_.contains(name) ? &quantised_.at(name) : nullptr;
  }

  std::optional<Shape> shape(std::string const& name) const override;
  void read(std::string const& name, std::int64_t first, std::span<float> to) const override;

 private:
  void open_index(std::filesystem::path const& path);

  std::map<std::string, SafetensorsReader> files_;
  TensorHomes homes_;
  std::map<std::string, QuantisedTensor> quantised_;
};

/// The file that an entry of an index's "weight_map" names, unless that leaves the folder.
std::string const& file_of_entry(Value const& entry);

}  // namespace keel
