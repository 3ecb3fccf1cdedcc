#pragma once

#include <functional>
#include <keel/value.hpp>
#include <map>
#include <string>
#include <vector>

namespace keel::jinja {

class Lexemes;

/// The variables of one rendering.
class Scope {
 public:
  explicit Scope(Value const& globals);

  Value get(std::string const& name) const;
  void set(std::string const& name, Value value);
  /// Changes a namespace where it was made, which is how a value leaves a loop.
  void set_member(std::string const& name, std::string const& member, Value value);

  /// Around each turn of a loop. Refuses a template that loops without measure.
  void enter();
  void leave() { levels_.pop_back(); }

 private:
  std::vector<std::map<std::string, Value>> levels_;
  std::int64_t turns_ = 0;
};

using Expression = std::function<Value(Scope const&)>;

Expression parse_expression(Lexemes& lexemes);

}  // namespace keel::jinja
