#pragma once

#include <string>
#include <vector>

#include "plan/program.hpp"

namespace keel {

/// The nodes for which a plan made the same choice of kernel.
struct ChosenKernel {
  std::string kernel;
  KernelChoice choice;
  std::vector<std::string> nodes;
};

/// Adds the choices of a program's main plan to those of other ranks.
void add_kernel_choices(Program const& program, std::vector<ChosenKernel>& chosen);

/// One for each reason why nodes are slow, with the remedy, and one if a choice gives up a promise.
std::vector<std::string> kernel_warnings(std::vector<ChosenKernel> const& chosen);

/// A line for each choice, and then the warnings; empty if nothing had to be chosen.
std::string to_string(std::vector<ChosenKernel> const& chosen);
Value as_value(std::vector<ChosenKernel> const& chosen);

}  // namespace keel
