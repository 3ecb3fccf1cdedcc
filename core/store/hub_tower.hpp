#pragma once

#include <keel/value.hpp>
#include <string>
#include <vector>

namespace keel {

/// The `huggingface.tower` of a model file: where the model lies in a folder that has other towers
/// too, such as one for images. For a model file without it, nothing here changes anything.
class HubTower {
 public:
  explicit HubTower(Value const& definition);

  bool exists() const { return !section_.is_null(); }
  /// That of a folder with this tower alone.
  Value const& model_type() const { return section_["model_type"]; }

  /// The config.json that such a folder would have, and the reverse, on top of `original`.
  Value own_config(Value const& whole) const;
  Value whole_config(Value const& own, Value const& original) const;
  /// A whole config with a key set in it and in the tower's part.
  Value with_everywhere(Value const& whole, std::string const& key, Value const& value) const;
  /// Whether two whole configs describe the other towers alike.
  bool has_same_others(Value const& whole, Value const& another) const;

  /// What a tensor of the tower alone is called once Transformers has loaded the whole.
  std::string loaded_name(std::string const& own) const;
  /// Those that tensors may be stored under, the preferred first.
  std::vector<std::string> stored_names(std::vector<std::string> const& own) const;
  /// Whether a stored tensor belongs to another tower.
  bool is_other(std::string const& stored) const;

 private:
  Value section_;
};

/// The files of a folder that say how images and sound become its other towers' inputs.
constexpr char const* processor_files[] = {"processor_config.json", "preprocessor_config.json",
                                           "video_preprocessor_config.json", "chat_template.json"};

/// `spelling`, in which `*` becomes what the `*` of `pattern` matches in `name`.
std::string carried_over(std::string const& pattern, std::string const& name, std::string spelling);

}  // namespace keel
