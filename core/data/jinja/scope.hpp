#pragma once

#include <ctime>
#include <deque>

#include "data/jinja/object.hpp"

namespace keel::jinja {

/// What all the scopes of one rendering share.
struct Rendering {
  std::tm today = {};
  std::deque<Namespace> namespaces = {};
  std::int32_t blocks = 0;  // `generation` blocks so far
  int line = 0;
  void const* stack_start = nullptr;
};

/// The variables of a template, a macro's call, or one turn of a loop.
class Scope : public std::enable_shared_from_this<Scope> {
 public:
  /// Has the global functions.
  static std::shared_ptr<Scope> outermost(Rendering& rendering);
  /// Must end before this one does.
  std::shared_ptr<Scope> inner();

  Object get(Text const& name) const;
  void set(Text const& name, Object value);

  Rendering& rendering() const { return rendering_; }

  Scope(Rendering& rendering, Scope const* outer) : rendering_(rendering), outer_(outer) {}

 private:
  Rendering& rendering_;
  Scope const* outer_;
  std::vector<std::pair<Text, Object>> variables_;
};

}  // namespace keel::jinja
