#pragma once

#include <cstddef>
#include <keel/error.hpp>
#include <string>

// A template is a stranger's program, so the time and memory that it gets are bounded.
namespace keel::jinja {

constexpr std::size_t max_text_bytes = std::size_t{16} << 20;
constexpr std::size_t max_list_items = 500'000;

/// The template is wrong, or refuses its variables.
struct Fault : InputError {
  using InputError::InputError;
};
/// `what` goes on from "the chat template".
[[noreturn]] void fail(std::string const& what);

/// The work that this thread may do until the outermost Allowance ends.
class Allowance {
 public:
  Allowance();
  ~Allowance();
  Allowance(Allowance const&) = delete;
  Allowance& operator=(Allowance const&) = delete;

 private:
  bool outermost_;
};

/// Work is counted in bytes that are made or read. Throws an InputError that is no Fault.
void spend(std::size_t bytes);
constexpr std::size_t step_cost = 8;

void check_length(std::size_t bytes);
void check_count(std::size_t items);

}  // namespace keel::jinja
