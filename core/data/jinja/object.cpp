#include "data/jinja/object.hpp"

#include <algorithm>
#include <utility>

#include "data/unicode.hpp"

namespace keel::jinja {
namespace {

// Comparing, printing and destroying a value all recurse through it.
constexpr int max_value_depth = 100;

int depth_around(Object const& part) {
  if (part.is<std::shared_ptr<Loop>>() || part.is<std::shared_ptr<Function const>>()) {
    fail("puts " + describe(part) + " into a list or a map");  // its depth is unknown
  }
  if (part.list() != nullptr) return part.list()->depth + 1;
  return part.dict() != nullptr ? part.dict()->depth + 1 : 1;
}

void check_depth(int depth) {
  if (depth > max_value_depth) fail("nests lists and maps too deeply");
}

bool same_entries(Dict const& left, Dict const& right) {
  return left.entries.size() == right.entries.size() &&
         std::all_of(left.entries.begin(), left.entries.end(), [&](auto const& entry) {
           auto const* const other = find_entry(right.entries, entry.first);
           return other != nullptr && equal(entry.second, *other);
         });
}

}  // namespace

List const* Object::list() const {
  auto const* const found = get<std::shared_ptr<List const>>();
  return found != nullptr ? found->get() : nullptr;
}

Dict const* Object::dict() const {
  auto const* const found = get<std::shared_ptr<Dict const>>();
  return found != nullptr ? found->get() : nullptr;
}

bool Object::is_sequence() const {
  return list() != nullptr &&
         (list()->kind == List::Kind::list || list()->kind == List::Kind::tuple);
}

bool Object::is_generator() const {
  return list() != nullptr && list()->kind == List::Kind::generator;
}

std::int64_t Object::integer() const {
  if (auto const* const flag = get<bool>()) return *flag ? 1 : 0;
  if (auto const* const whole = get<std::int64_t>()) return *whole;
  fail("needs a whole number, but has " + describe(*this));
}

double Object::number() const {
  if (auto const* const real = get<double>()) return *real;
  if (!is_integer()) fail("needs a number, but has " + describe(*this));
  return static_cast<double>(integer());
}

Text const& Object::text() const {
  if (auto const* const found = get<Text>()) return *found;
  fail("needs a text, but has " + describe(*this));
}

Object::Items Arguments::bind(
    std::initializer_list<std::pair<char const*, Object>> parameters) const {
  if (positional.size() > parameters.size()) fail("passes too many arguments");
  auto values = positional;
  auto const* const unfilled = parameters.begin() + positional.size();
  for (auto const* each = unfilled; each != parameters.end(); ++each)
    values.push_back(each->second);
  for (auto const& argument : named) {
    auto const* const found = std::find_if(
        unfilled, parameters.end(), [&](auto const& each) { return argument.first == each.first; });
    if (found == parameters.end()) {
      fail("passes the argument '" + argument.first + "' where Keel knows no such one");
    }
    values[found - parameters.begin()] = argument.second;
  }
  return values;
}

Object const* Loop::at(std::int64_t index) {
  while (std::ssize(taken_) <= index && next_offer_ < offered_.size()) {
    if (std::exchange(deciding_, true)) fail("has a loop whose condition needs the loop itself");
    if (!wanted_ || wanted_(offered_[next_offer_])) taken_.push_back(next_offer_);
    deciding_ = false;
    ++next_offer_;
  }
  return index >= 0 && index < std::ssize(taken_) ? &offered_[taken_[index]] : nullptr;
}

void Loop::close() {
  offered_.clear();
  taken_.clear();
  wanted_ = {};
}

Object Loop::attribute(Text const& name) {
  auto const word = name.view();
  if (word == "index0") return index_;
  if (word == "index") return index_ + 1;
  if (word == "first") return index_ == 0;
  if (word == "last") return at(index_ + 1) == nullptr;
  if (word == "depth" || word == "depth0") return make_integer(word == "depth" ? 1 : 0);
  if (word == "previtem" || word == "nextitem") {
    auto const* const item = at(index_ + (word == "nextitem" ? 1 : -1));
    return item != nullptr ? *item : Undefined{name};
  }
  if (word == "cycle") {
    return make_function([index = index_](Arguments const& arguments) {
      if (arguments.positional.empty()) fail("cycles through nothing");
      return arguments.positional[index % std::ssize(arguments.positional)];
    });
  }
  if (word == "changed") fail("uses loop.changed, which Keel does not have");
  if (word != "length" && word != "revindex" && word != "revindex0") return Undefined{name};
  std::int64_t const skipped = word == "length" ? 0 : index_ + (word == "revindex" ? 0 : 1);
  at(std::ssize(offered_));
  return std::int64_t{std::ssize(taken_) - skipped};
}

Object make_list(Object::Items items, List::Kind kind) {
  check_count(items.size());
  spend(sizeof(List) + items.size() * sizeof(Object));
  int depth = 1;
  for (auto const& item : items) depth = std::max(depth, depth_around(item));
  check_depth(depth);
  return std::make_shared<List const>(List{std::move(items), kind, depth});
}

Object make_dict(Object::Entries entries) {
  spend(sizeof(Dict) + entries.size() * 2 * sizeof(Object));
  int depth = 1;
  for (auto const& entry : entries) {
    depth = std::max({depth, depth_around(entry.first), depth_around(entry.second)});
  }
  check_depth(depth);
  return std::make_shared<Dict const>(Dict{std::move(entries), depth});
}

Object make_function(std::function<Object(Arguments const&)> call) {
  spend(2 * sizeof(Function));
  return std::make_shared<Function const>(Function{std::move(call)});
}

Object make_integer(std::size_t count) { return static_cast<std::int64_t>(count); }

Object from_value(Value const& value, std::function<Source(std::string_view)> const& source_for,
                  std::string_view key) {
  auto const source = [&](std::string_view holder) {
    return source_for ? source_for(holder) : no_source;
  };
  Object scalar = None();
  switch (value.kind()) {
    case Value::Kind::null: break;
    case Value::Kind::boolean: scalar = value.boolean(); break;
    case Value::Kind::integer: scalar = value.integer(); break;
    case Value::Kind::number: scalar = value.number(); break;
    case Value::Kind::text: return Text(value.text(), source(key));
    case Value::Kind::list: {
      Object::Items items;
      for (auto const& item : value.items()) items.push_back(from_value(item, source_for, key));
      return make_list(std::move(items));
    }
    case Value::Kind::map: {
      Object::Entries entries;
      for (auto const& [name, entry] : value.entries()) {
        Text own_key(name, source(key));
        entries.emplace_back(std::move(own_key), from_value(entry, source_for, name));
      }
      return make_dict(std::move(entries));
    }
  }
  scalar.source = source(key);
  return scalar;
}

Object const* find_entry(Object::Entries const& entries, Object const& key) {
  for (auto const& entry : entries) {
    if (equal(entry.first, key)) return &entry.second;
  }
  return nullptr;
}

void set_entry(Object::Entries& entries, Object const& key, Object value) {
  for (auto& entry : entries) {
    if (!equal(entry.first, key)) continue;
    entry.second = std::move(value);
    return;
  }
  spend(2 * sizeof(Object));
  entries.emplace_back(key, std::move(value));
}

bool is_true(Object const& object) {
  if (object.is_number()) return object.number() != 0;
  if (auto const* const text = object.get<Text>()) return text->size() > 0;
  if (object.list() != nullptr) return !object.list()->items.empty() || object.is_generator();
  if (object.dict() != nullptr) return !object.dict()->entries.empty();
  return !object.is<Undefined>() && !object.is<None>();
}

bool equal(Object const& left, Object const& right) {
  spend(2);
  if (left.is<Text>() && right.is<Text>()) {
    if (left.text().size() != right.text().size()) return false;
    spend(left.text().size() / 16);
    return left.text().view() == right.text().view();
  }
  if (left.is_integer() && right.is_integer()) return left.integer() == right.integer();
  if (left.is_number() && right.is_number()) return left.number() == right.number();
  if (left.list() != nullptr && right.list() != nullptr) {
    auto const& a = *left.list();
    auto const& b = *right.list();
    return a.kind == b.kind &&
           std::equal(a.items.begin(), a.items.end(), b.items.begin(), b.items.end(), equal);
  }
  if (left.dict() != nullptr && right.dict() != nullptr) {
    return left.dict() == right.dict() || same_entries(*left.dict(), *right.dict());
  }
  if (left.is<Namespace*>() && right.is<Namespace*>()) {
    return *left.get<Namespace*>() == *right.get<Namespace*>();
  }
  return (left.is<None>() && right.is<None>()) || (left.is<Undefined>() && right.is<Undefined>());
}

bool less(Object const& left, Object const& right) {
  spend(step_cost);
  if (left.is_integer() && right.is_integer()) return left.integer() < right.integer();
  if (left.is_number() && right.is_number()) return left.number() < right.number();
  if (left.is<Text>() && right.is<Text>()) {
    spend(std::min(left.text().size(), right.text().size()) / 16);
    return left.text().view() < right.text().view();
  }
  if (left.list() == nullptr || right.list() == nullptr) {
    fail("compares " + describe(left) + " with " + describe(right));
  }
  auto const& a = left.list()->items;
  auto const& b = right.list()->items;
  auto const [in_a, in_b] = std::mismatch(a.begin(), a.end(), b.begin(), b.end(), equal);
  return in_b != b.end() && (in_a == a.end() || less(*in_a, *in_b));
}

Object::Items items_of(Object const& object) {
  Object::Items items;
  if (auto const* const list = object.list()) {
    if (list->kind == List::Kind::generator && std::exchange(list->exhausted, true)) return {};
    items = list->items;
  } else if (auto const* const dict = object.dict()) {
    for (auto const& entry : dict->entries) items.push_back(entry.first);
  } else if (auto const* const text = object.get<Text>()) {
    check_count(text->size() / 4);
    spend(text->size() * sizeof(Object));
    for (std::size_t at = 0; at < text->size();) {
      auto const start = at;
      next_character(text->view(), at);
      items.emplace_back(text->part(start, at));
    }
  } else if (!object.is<Undefined>()) {
    fail("goes through " + describe(object));
  }
  spend(items.size() * step_cost);
  return items;
}

std::string describe(Object const& object) {
  if (auto const* const missing = object.get<Undefined>()) {
    auto const name = missing->name.view().substr(0, 60);
    if (name.empty()) return "an undefined value";
    return "the undefined '" + std::string(name.substr(0, whole_characters(name))) + "'";
  }
  if (object.is<None>()) return "none";
  if (object.is<bool>()) return "a boolean";
  if (object.is_number()) return "a number";
  if (object.is<Text>()) return "a text";
  if (object.dict() != nullptr) return "a map";
  if (object.is<Namespace*>()) return "a namespace";
  if (object.is<std::shared_ptr<Loop>>()) return "a loop";
  if (object.list() == nullptr) return "a function";
  return object.list()->kind == List::Kind::generator ? "a generator" : "a list";
}

}  // namespace keel::jinja
