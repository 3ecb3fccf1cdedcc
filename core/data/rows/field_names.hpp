#pragma once

#include <array>
#include <keel/value.hpp>
#include <string>
#include <string_view>
#include <vector>

// Which fields a user would miss if they were dropped. It goes by their names, at any depth.
namespace keel {

/// In rising order of what has to be used.
enum class FieldKind {
  metadata,  // nothing: "id", "source_url"
  unknown,   // prose
  texts,     // any text, but no number: "system_prompt", as against "score_chosen"
  content,   // anything: "input", "images"
  mark,      // it says what counts in the loss, so it is no use that its text is in the tokens
};

FieldKind kind_of_field(std::string_view name);

/// Whether a text under a name of that kind has to reach the tokens.
bool is_owed(FieldKind kind, std::string_view text);

/// The marks by which a turn counts or not, in OpenAI's, Swift's, Axolotl's and others' data.
constexpr std::array<char const*, 7> turn_marks = {"weight",      "loss",     "train", "loss_mask",
                                                   "loss_weight", "training", "masked"};

/// data.ignore. Letter case does not matter, and a thing's several names stand for each other.
class IgnoredFields {
 public:
  enum class Origin { spec, options };  // a command without a spec takes --ignore

  IgnoredFields() = default;
  explicit IgnoredFields(std::vector<std::string> names, Origin origin = Origin::spec);

  bool contains(std::string_view name) const;
  /// The override that would add these names, ready for a shell.
  std::string override_with(std::vector<std::string> const& more) const;

 private:
  std::vector<std::string> names_;
  std::vector<std::string> patterns_;
  Origin origin_ = Origin::spec;
};

/// One name for reasoning, for tool calls and for each medium; any other in lower case.
std::string usual_name(std::string_view name);

/// Whether it names images, video or sound.
bool is_medium(std::string_view name);

}  // namespace keel
