#pragma once

#include <map>
#include <string>

#include "graph/expression.hpp"

namespace keel {

/// The values of a `with` section, in a model file or a block.
using Bindings = std::map<std::string, Value>;

/// `bindings`, then `outer`. Both must outlive the result.
Names names_of(Bindings const& bindings, Names const& outer);

/// No names at all.
Names const& no_names();

/// Works out the section `defaults`, whose entries may use each other in any order, and `outer`.
/// `given` replaces some of them; its entries are worked out among `given_among`, or if that is
/// null, like the defaults. `where` names it in messages.
Bindings bind_section(Value const& defaults, Value const& given, Names const* given_among,
                      Names const& outer, std::string const& where);

/// Refuses settings for which one of a `require` section's conditions is false.
void check_requirements(Value const& conditions, Names const& names);

/// A setting that is a word: itself, a choice of words, or a parameter that holds one. May be null.
Value evaluate_word(Value const& setting, Names const& names);

/// Refuses a key that an expression could not spell. `what` is "node", "input" or the like.
void check_name(std::string const& name, Position const& where, char const* what);

/// The entries of a section that must be a map.
Value::Map const& entries_of(Value const& section, char const* what);

}  // namespace keel
