#pragma once

#include <string>
#include <vector>

#include "data/chat/script.hpp"

// Finds the assistant's turns in a transcript. Only the template's own text is ever compared, so
// nothing that a message says can start or end a turn.
namespace keel {

struct AnswerSpan {
  std::size_t begin = 0;
  std::size_t end = 0;
  TurnMark mark = TurnMark::unsaid;
};

/// How a template sets off a plain answer.
struct TurnStyle {
  std::string closer = {};  // without the white space around it, unless that is all of it
  /// The template has no closer of its own: the next turn's header ends an answer.
  bool open_ended = false;
  /// Of a template that never writes a header for an answer that is yet to come.
  std::string header = {};
};

/// `sample` has four plain messages, of the user and the assistant in turn.
TurnStyle learn_turn_style(Script const& sample, Tokenizer const& tokenizer);

/// Each answer, from where a prompt for it would end through its closer. In order.
std::vector<AnswerSpan> answers_in(Transcript const& whole, Script const& script,
                                   TurnStyle const& style, Tokenizer const& tokenizer);

/// What each `generation` block wrote. In order.
std::vector<AnswerSpan> generation_blocks_in(Transcript const& whole, Script const& script);

/// `answers`, and among them the turns of other roles that have a mark: each from its first field
/// through its closer.
std::vector<AnswerSpan> with_marked_turns(std::vector<AnswerSpan> answers, Transcript const& whole,
                                          Script const& script, TurnStyle const& style);

}  // namespace keel
