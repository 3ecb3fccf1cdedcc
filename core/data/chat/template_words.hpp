#pragma once

#include <set>
#include <string>
#include <string_view>
#include <vector>

namespace keel {

/// The names and the markup that stand in a template's source. It may take such markup, as
/// </think> or /no_think, out of a message and lose nothing by that.
class TemplateWords {
 public:
  explicit TemplateWords(std::string_view source);

  bool names(std::string const& name) const { return names_.contains(name); }
  std::vector<std::string> all_names() const { return {names_.begin(), names_.end()}; }

  /// The bytes of a text that are neither white space nor this markup.
  std::size_t substance_of(std::string_view text) const;
  /// What follows the last such markup; all of a text that has none.
  std::string_view after_markup(std::string_view text) const;

 private:
  std::size_t own_markup_length(std::string_view text) const;

  std::set<std::string> names_;
  std::set<std::string, std::less<>> markup_;
};

}  // namespace keel
