#include "data/jinja/scope.hpp"

#include <array>
#include <utility>

#include "data/jinja/operators.hpp"
#include "data/jinja/printing.hpp"

namespace keel::jinja {
namespace {

constexpr std::size_t longest_range = 100'000;  // as in Jinja's sandbox

Object::Entries entries_from(Arguments const& arguments) {
  auto const start = Arguments{arguments.positional}.bind({{"entries", {}}})[0];
  Object::Entries entries;
  for (auto const& pair : start.dict() != nullptr ? pairs_of(*start.dict()) : items_of(start)) {
    set_entry(entries, item_of(pair, make_integer(0)), item_of(pair, make_integer(1)));
  }
  for (auto const& [name, value] : arguments.named) set_entry(entries, Text(name), value);
  return entries;
}

Object range(Arguments const& arguments) {
  auto given = arguments.bind({{"start", {}}, {"stop", {}}, {"step", make_integer(1)}});
  if (arguments.positional.size() == 1) given[1] = std::exchange(given[0], make_integer(0));
  auto const stop = given[1].integer();
  auto const step = given[2].integer();
  if (step == 0) fail("asks for a range with a step of 0");
  Object::Items items;
  for (auto at = given[0].integer(); step > 0 ? at < stop : at > stop;) {
    if (items.size() == longest_range) fail("asks for a range of more than 100000 numbers");
    items.emplace_back(at);
    if (__builtin_add_overflow(at, step, &at)) break;
  }
  return make_list(std::move(items), List::Kind::view);
}

Object raise_exception(Arguments const& arguments) {
  auto const message = to_text(arguments.bind({{"message", {}}})[0]);
  fail("refuses this conversation: " + to_string(Value(std::string(message.view()))));
}

Object format_date(std::tm const& date, Arguments const& arguments) {
  std::string const format(arguments.bind({{"format", {}}})[0].text().view());
  std::array<char, 1024> text{};
  spend(format.size() + text.size());
  auto const length = std::strftime(text.data(), text.size(), format.c_str(), &date);
  if (length == 0 && !format.empty()) fail("has a date format that Keel cannot write");
  return Text(std::string_view(text.data(), length));
}

}  // namespace

std::shared_ptr<Scope> Scope::outermost(Rendering& rendering) {
  auto scope = std::make_shared<Scope>(rendering, nullptr);
  auto const define = [&](char const* name, std::function<Object(Arguments const&)> call) {
    scope->set(Text(name), make_function(std::move(call)));
  };
  define("range", range);
  define("raise_exception", raise_exception);
  define("dict", [](Arguments const& arguments) { return make_dict(entries_from(arguments)); });
  define("namespace", [&rendering](Arguments const& arguments) {
    spend(sizeof(Namespace));
    return &rendering.namespaces.emplace_back(Namespace{entries_from(arguments)});
  });
  define("strftime_now", [&rendering](Arguments const& arguments) {
    return format_date(rendering.today, arguments);
  });
  return scope;
}

std::shared_ptr<Scope> Scope::inner() {
  spend(8 * step_cost);
  return std::make_shared<Scope>(rendering_, this);
}

Object Scope::get(Text const& name) const {
  for (auto const* scope = this; scope != nullptr; scope = scope->outer_) {
    spend(1 + scope->variables_.size() / 4);
    for (auto const& [known, value] : scope->variables_) {
      if (known.size() == name.size() && known.view() == name.view()) return value;
    }
  }
  return Undefined{name};
}

void Scope::set(Text const& name, Object value) {
  spend(1 + variables_.size() / 4);
  for (auto& [known, old] : variables_) {
    if (known.size() != name.size() || known.view() != name.view()) continue;
    old = std::move(value);
    return;
  }
  variables_.emplace_back(name, std::move(value));
}

}  // namespace keel::jinja
