#pragma once

#include "data/jinja/object.hpp"

namespace keel::jinja {

/// `subject | name(arguments)`. An unknown name fails only here, so a branch that is never taken
/// may hold one.
Object apply_filter(std::string_view name, Object const& subject, Arguments const& arguments);
/// `subject is name(arguments)`.
bool apply_test(std::string_view name, Object const& subject, Arguments const& arguments);

}  // namespace keel::jinja
