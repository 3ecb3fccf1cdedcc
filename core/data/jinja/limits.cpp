#include "data/jinja/limits.hpp"

#include <optional>

#include "base/stop_request.hpp"

namespace keel::jinja {
namespace {

constexpr std::size_t most_work = std::size_t{768} << 20;

thread_local std::optional<std::size_t> work_left;

}  // namespace

void fail(std::string const& what) { throw Fault("the chat template " + what + "."); }

Allowance::Allowance() : outermost_(!work_left) {
  if (outermost_) work_left = most_work;
}

Allowance::~Allowance() {
  if (outermost_) work_left.reset();
}

void spend(std::size_t bytes) {
  if (!work_left) return;
  if (bytes > *work_left) {
    throw InputError(
        "the chat template takes too much time or memory on this conversation. Split the "
        "conversation, or mend the template.");
  }
  bool const passes_megabyte = (*work_left - bytes) >> 20 != *work_left >> 20;
  *work_left -= bytes;
  if (passes_megabyte) heed_stop_request();
}

void check_length(std::size_t bytes) {
  if (bytes <= max_text_bytes) return;
  throw InputError(
      "the chat template makes a text longer than 16 MiB. Split the conversation, or mend the "
      "template.");
}

void check_count(std::size_t items) {
  if (items <= max_list_items) return;
  throw InputError(
      "the chat template needs a list of more than 500000 items. Split the conversation, or mend "
      "the template.");
}

}  // namespace keel::jinja
