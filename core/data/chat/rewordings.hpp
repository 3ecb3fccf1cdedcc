#pragma once

#include "data/chat/omissions.hpp"

namespace keel {

/// The ways to write one conversation, of which a template may take only one: as it is given; with
/// each content as one text; with arguments as maps, or else as strings; and with each content as a
/// list of parts.
class Rewordings {
 public:
  /// Refuses images and other media, or removes those that are ignored.
  Rewordings(Conversation given, IgnoredFields const& ignored);

  Conversation const& current() const { return current_; }
  /// Moves on to the next that differs. Returns false if there is none.
  bool advance(bool template_wants_parts, bool template_failed);
  /// Whether a fault in this one may be due to the rewording alone.
  bool is_trial() const { return stage_ > 1; }
  /// What has kept a content from becoming one text.
  std::vector<Omission> const& obstacles() const { return obstacles_; }

 private:
  Value as_text(Value const& message, std::size_t index);

  Conversation current_;
  IgnoredFields const& ignored_;
  int stage_ = 0;
  std::vector<Omission> obstacles_;
};

}  // namespace keel
