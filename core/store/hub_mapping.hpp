#pragma once

#include <filesystem>
#include <keel/graph.hpp>
#include <keel/value.hpp>
#include <optional>
#include <string>
#include <vector>

#include "store/hub_tower.hpp"

namespace keel {

/// The model file that a folder may carry, for a family that models/ lacks.
constexpr char const* own_model_file = "keel_model.yaml";

/// The one parameter in which Transformers keeps some matrices of all experts, once loaded.
struct FusedExperts {
  std::string name;
  std::size_t place = 0;           // among its module's parameters
  std::vector<std::string> parts;  // Keel's parameters, in the order of their rows
};

/// The `huggingface:` section of a model file: how its parameters and tensors appear in a folder.
class HubMapping {
 public:
  /// Throws an InputError if the section is absent or malformed.
  explicit HubMapping(Value model);

  std::string const& model_type() const { return section_["model_type"].text(); }
  HubTower const& tower() const { return tower_; }

  /// The model file's parameters for a config.json. Refuses what the model does not implement.
  Value read_config(Value const& config) const;
  /// `after`, with the config's own value for each parameter that had no effect under `before` and
  /// has one now.
  Value with_woken(Value const& before, Value const& after, Value const& config) const;
  /// A config.json for those parameters. It keeps the other keys of `original`, which may be null.
  Value write_config(Value const& with, std::int64_t seq, Value const& original) const;
  /// Refuses a parameter that is off its default, if no key of the config could say so.
  void check_expressible(Value const& with) const;
  /// The parameters under which the model has every tensor that Transformers expects.
  Value completed(Value const& with) const;

  /// The names that a parameter may be stored under, the preferred first. A `#` in them stands
  /// for an expert's number.
  std::vector<std::string> stored_names(std::string const& parameter) const;
  /// Its name in a model that Transformers has loaded, unless it is among the fused experts.
  std::string loaded_name(std::string const& parameter) const;
  /// `names`, and those that they have in a folder of the model without its head.
  std::vector<std::string> with_other_prefixes(std::vector<std::string> names) const;
  /// Whether an export writes it under all of them, and not only the first.
  bool is_repeated(std::string const& parameter) const;
  /// Whether an export writes it so, whatever its dtype.
  bool is_kept_in_fp32(std::string const& parameter) const;
  /// The parameters that share its stored tensor, in the order of their rows; at least itself.
  std::vector<std::string> stack_of(std::string const& parameter) const;
  std::optional<FusedExperts> find_fused_experts(std::string const& parameter) const;
  /// The same, or an InputError.
  FusedExperts fused_experts(std::string const& parameter) const;
  /// Names under which a loaded model has a parameter a second time, as with a tied head; and
  /// those under which a folder may hold it so.
  std::vector<std::string> copies(std::string const& parameter) const;
  std::vector<std::string> stored_copies(std::string const& parameter) const;
  /// The parameter that this one is a copy of in a model that ties them.
  std::optional<std::string> tied_original(std::string const& parameter) const;
  bool is_transposed(std::string const& parameter) const;
  /// Whether a stored tensor may go unused.
  bool is_optional(std::string const& stored) const;

  /// A vector, or a matrix of [outputs, inputs] unless it is transposed or depthwise.
  Shape stored_shape(Graph const& graph, Parameter const& parameter) const;

 private:
  // These are for the model alone, as if its folder had no other towers.
  Value with_lets(Value const& config) const;
  Value read_own_config(Value const& config) const;
  Value write_own_config(Value const& with, std::int64_t seq, Value const& original) const;
  std::vector<std::string> own_names(std::string const& parameter) const;
  std::vector<std::string> own_copies(std::string const& parameter) const;

  Value model_;
  Value section_;
  HubTower tower_;
};

/// Whether a model file's parameter is, by its name, a rate of dropout, a way to initialise or the
/// row that gets no gradient.
bool is_for_training(std::string const& parameter);

/// The model file of a run, with the entries of `huggingface:` that its family has gained since.
Value with_later_entries(Value definition);

/// The file in models/ that claims a model_type, and all the types that are claimed there.
std::optional<std::filesystem::path> shipped_model_for(std::string const& model_type);
std::vector<std::string> shipped_model_types();

}  // namespace keel
