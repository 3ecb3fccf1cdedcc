#pragma once

#include "data/chat/script.hpp"
#include "data/chat/template_words.hpp"

// What a template leaves out of a conversation. It goes by where each byte of the output came from,
// so a text that another message happens to repeat is still missed.
namespace keel {

struct Omission {
  std::string name;  // that data.ignore takes
  std::string what;  // as in: the "tool_calls" of message 2
};

/// `script` is that of `conversation`, and `whole` its rendering. One for each name.
std::vector<Omission> omissions_in(Transcript const& whole, Conversation const& conversation,
                                   Script const& script, TemplateWords const& words,
                                   IgnoredFields const& ignored);

/// Names the fields and the ways out.
[[noreturn]] void refuse_omissions(std::vector<Omission> const& omissions,
                                   IgnoredFields const& ignored);

/// `message` counts from 0.
Omission omitted_field(std::string const& name, std::size_t message);
Omission omitted_part(std::string const& type, std::size_t message);

}  // namespace keel
