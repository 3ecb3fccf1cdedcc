#pragma once

#include <keel/reward.hpp>
#include <keel/rollouts.hpp>

// What the rewards share that compare a completion with a column of its row.
namespace keel::rewards {

inline Options answer_options(Option own) {
  return {{"column", OptionType::text, "answer",
           "Has the answer, or a list of right ones. Null abstains."},
          {"pattern",
           OptionType::text,
           {},
           "Look only at its last match, or that match's first group."},
          std::move(own)};
}

inline void check_pattern(Value const& options) {
  if (!options["pattern"].is_null()) last_match(options["pattern"], "");
}

inline std::optional<std::string> given_answer(Rollout const& rollout, Value const& options) {
  auto const& pattern = options["pattern"];
  return pattern.is_null() ? rollout.text : last_match(pattern, rollout.text);
}

/// As texts. A null, or an empty cell, has none.
inline std::vector<std::string> right_answers(Value const& row, Value const& options) {
  auto const& column = options["column"].text();
  std::string others;
  for (auto const& [name, value] : row.entries()) {
    others += (others.empty() ? "'" : ", '") + name + "'";
    if (name != column) continue;
    std::vector<std::string> answers;
    for (auto const& item :
         value.kind() == Value::Kind::list ? value.items() : Value::List{value}) {
      if (item.kind() == Value::Kind::list || item.kind() == Value::Kind::map)
        throw InputError('"' + column + "\" has to be a text, a number, or a list of those.");
      if (item.is_null() || item == "") continue;
      answers.push_back(item.kind() == Value::Kind::text ? item.text() : to_string(item));
    }
    return answers;
  }
  throw InputError("a reward needs the column \"" + column + "\", but this row has " + others +
                   ". Set the reward's `column`, or give the row a null there.");
}

}  // namespace keel::rewards
