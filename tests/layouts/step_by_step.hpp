#pragma once

#include "same_answer.hpp"

namespace keel::test {

/// Two steps in one layout, a checkpoint, and a step in another, each beside one plain rank's. That
/// rank updates with the layout's gradients, so any optimizer and precision can be compared.
void check_same_answer_across(TrainerSetup const& setup, Layout const& first, Layout const& second);

}  // namespace keel::test
