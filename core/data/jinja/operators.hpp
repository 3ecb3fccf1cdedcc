#pragma once

#include "data/jinja/object.hpp"

namespace keel::jinja {

/// `symbol` is one of + - * / // % ** ~.
Object arithmetic(std::string_view symbol, Object const& left, Object const& right);
/// `symbol` is one of == != < <= > >=, "in" or "not in".
bool compare(std::string_view symbol, Object const& left, Object const& right);

/// `subject.name`, for which a method comes before an entry.
Object attribute_of(Object const& subject, Text const& name);
/// `subject[key]`, for which an entry comes before a method.
Object item_of(Object const& subject, Object const& key);
/// A bound that is left out is none.
Object slice_of(Object const& subject, Object const& begin, Object const& end, Object const& step);

/// A map's entries as tuples.
Object::Items pairs_of(Dict const& dict);

}  // namespace keel::jinja
