#pragma once

#include <string>

namespace keel::test {

/// Counts the running test case as skipped instead of passed: `return skip("it needs ...");`.
/// All ranks have to give the same reason.
void skip(std::string const& reason);

}  // namespace keel::test
