#pragma once

#include <ctime>
#include <functional>
#include <string_view>

#include "data/jinja/object.hpp"

namespace keel::jinja {

class Scope;

/// Jinja as Transformers sets it up for chat templates. What Keel lacks of it is a Fault that
/// names it. Threads may share one.
class Template {
 public:
  explicit Template(std::string_view source);

  /// The keys of `variables` are texts. `today` is what strftime_now writes.
  Text render(Object::Entries const& variables, std::tm const& today = {}) const;
  bool has_generation_blocks() const { return has_generation_blocks_; }

  enum class Flow { onward, next_turn, leave_loop };
  using Statement = std::function<Flow(Scope&, Text&)>;

 private:
  Statement body_;
  bool has_generation_blocks_ = false;
};

}  // namespace keel::jinja
