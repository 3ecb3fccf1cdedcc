#pragma once

#include <doctest/doctest.h>

#include <keel/error.hpp>
#include <string>

namespace keel::test {

/// Checks that `work` throws an InputError whose message holds `part`.
template <class Work>
void check_refused(Work const& work, std::string const& part) {
  std::string message = "(no error)";
  try {
    work();
  } catch (InputError const& error) {
    message = error.what();
  }
  CHECK_MESSAGE(message.find(part) != std::string::npos, "wanted: ", part, "\n got: ", message);
}

}  // namespace keel::test
