#pragma once

#include "same_answer.hpp"

namespace keel::test {

/// Collective. Trains under train.same_bits in one layout, saves, and goes on in another. Checks
/// that each loss and norm, the state and the checkpoint's hash are those of one unbroken rank.
void check_same_bits_across(TrainerSetup const& setup, Layout const& first, Layout const& second);

}  // namespace keel::test
