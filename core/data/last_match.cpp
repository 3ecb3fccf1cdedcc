#define PCRE2_CODE_UNIT_WIDTH 8
#include <fmt/core.h>
#include <pcre2.h>

#include <array>
#include <keel/reward.hpp>
#include <memory>
#include <new>

namespace keel {
namespace {

[[noreturn]] void refuse_pattern(Value const& pattern, char const* what, int code) {
  std::array<PCRE2_UCHAR, 200> message{};
  pcre2_get_error_message(code, message.data(), message.size());
  throw InputError(pattern.position(),
                   fmt::format("the pattern {:.200} {}: {}.", pattern.text(), what,
                               reinterpret_cast<char const*>(message.data())));
}

}  // namespace

std::optional<std::string> last_match(Value const& pattern, std::string_view text) {
  auto const& source = pattern.text();
  int error = 0;
  PCRE2_SIZE offset = 0;
  std::unique_ptr<pcre2_code, decltype(&pcre2_code_free)> const code(
      pcre2_compile(reinterpret_cast<PCRE2_SPTR>(source.data()), source.size(),
                    PCRE2_UTF | PCRE2_UCP | PCRE2_NEVER_BACKSLASH_C, &error, &offset, nullptr),
      pcre2_code_free);
  if (!code) refuse_pattern(pattern, "is no regular expression", error);
  std::unique_ptr<pcre2_match_data, decltype(&pcre2_match_data_free)> const match(
      pcre2_match_data_create_from_pattern(code.get(), nullptr), pcre2_match_data_free);
  if (!match) throw std::bad_alloc();

  std::string const subject(text);
  std::optional<std::string> found;
  for (std::size_t from = 0; from <= subject.size();) {
    // After a match, an empty one would only hide it.
    int const groups =
        pcre2_match(code.get(), reinterpret_cast<PCRE2_SPTR>(subject.c_str()), subject.size(), from,
                    found ? PCRE2_NOTEMPTY : 0, match.get(), nullptr);
    if (groups == PCRE2_ERROR_NOMATCH) break;
    if (groups < 0) refuse_pattern(pattern, "gave up on a text", groups);
    auto const* const ranges = pcre2_get_ovector_pointer(match.get());
    auto const* const own = ranges + (groups > 1 && ranges[2] != PCRE2_UNSET ? 2 : 0);
    bool const stalls = found && ranges[1] <= from;
    found = subject.substr(own[0], std::max(own[0], own[1]) - own[0]);
    if (stalls) break;
    from = ranges[1];
  }
  return found;
}

}  // namespace keel
