#pragma once

#include <functional>
#include <initializer_list>
#include <keel/value.hpp>
#include <memory>
#include <string>
#include <variant>
#include <vector>

#include "data/jinja/limits.hpp"
#include "data/jinja/text.hpp"

// The values of a template, which behave as Python's do.
namespace keel::jinja {

struct List;
struct Dict;
struct Namespace;
struct Function;
class Loop;

struct Undefined {
  Text name;
};
struct None {};

class Object {
 public:
  using Items = std::vector<Object>;
  using Entries = std::vector<std::pair<Object, Object>>;
  using Content = std::variant<Undefined, None, bool, std::int64_t, double, Text,
                               std::shared_ptr<List const>, std::shared_ptr<Dict const>, Namespace*,
                               std::shared_ptr<Function const>, std::shared_ptr<Loop>>;

  Object() = default;
  template <class T>
  requires std::is_constructible_v<Content, T> Object(T content) : content_(std::move(content)) {}

  template <class T>
  T const* get() const {
    return std::get_if<T>(&content_);
  }
  template <class T>
  bool is() const {
    return get<T>() != nullptr;
  }
  /// Null if it is something else.
  List const* list() const;
  Dict const* dict() const;
  /// A list or a tuple.
  bool is_sequence() const;
  bool is_generator() const;

  /// A boolean counts as an integer, and both as numbers.
  bool is_integer() const { return is<std::int64_t>() || is<bool>(); }
  bool is_number() const { return is_integer() || is<double>(); }
  /// These fail on another kind.
  std::int64_t integer() const;
  double number() const;
  Text const& text() const;

  Source source = no_source;  // of a scalar that is no text
  bool markup = false;        // a text that went through `safe`

 private:
  Content content_;
};

struct List {
  /// A view is a range, or a map's keys or values. A generator is always true, and runs once.
  enum class Kind { list, tuple, view, generator };
  Object::Items items;
  Kind kind = Kind::list;
  int depth = 1;
  mutable bool exhausted = false;
};

struct Dict {
  Object::Entries entries;
  int depth = 1;
};

/// The only value that changes. The rendering owns it, so it may hold itself.
struct Namespace {
  Object::Entries entries;
};

struct Arguments {
  Object::Items positional = {};
  std::vector<std::pair<std::string, Object>> named = {};

  /// One value for each parameter, which is a name and a default.
  Object::Items bind(std::initializer_list<std::pair<char const*, Object>> parameters) const;
};

struct Function {
  std::function<Object(Arguments const&)> call;
};

/// The variable `loop`. It takes items as late as Jinja does, since a loop's condition may read
/// what its body sets.
class Loop {
 public:
  Loop(Object::Items items, std::function<bool(Object const&)> wanted)
      : offered_(std::move(items)), wanted_(std::move(wanted)) {}

  /// The next item, or null at the end.
  Object const* advance() { return at(++index_); }
  Object attribute(Text const& name);
  /// The loop is over, and its condition has no scope any more.
  void close();

 private:
  Object const* at(std::int64_t index);

  Object::Items offered_;
  std::function<bool(Object const&)> wanted_;
  std::size_t next_offer_ = 0;
  std::vector<std::size_t> taken_;
  std::int64_t index_ = -1;
  bool deciding_ = false;
};

Object make_list(Object::Items items, List::Kind kind = List::Kind::list);
/// The keys are distinct.
Object make_dict(Object::Entries entries);
Object make_function(std::function<Object(Arguments const&)> call);
Object make_integer(std::size_t count);

/// `source_for` is asked for each scalar and key, with the key of the map that holds it.
Object from_value(Value const& value,
                  std::function<Source(std::string_view key)> const& source_for = {},
                  std::string_view key = {});

/// Null if there is none.
Object const* find_entry(Object::Entries const& entries, Object const& key);
void set_entry(Object::Entries& entries, Object const& key, Object value);

bool is_true(Object const& object);
bool equal(Object const& left, Object const& right);
bool less(Object const& left, Object const& right);
/// What a loop goes through: a list's items, a map's keys or a text's characters.
Object::Items items_of(Object const& object);

/// "a list", "'name', which is undefined" and so on, for messages.
std::string describe(Object const& object);

}  // namespace keel::jinja
