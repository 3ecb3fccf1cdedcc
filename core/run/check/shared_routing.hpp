#pragma once

#include <array>
#include <cstdint>
#include <map>
#include <string>
#include <vector>

#include "comm/world.hpp"
#include "spec/catalog.hpp"

namespace keel {

/// Lets a plain rank choose the experts that a layout chose. Rounding can flip a near-tie, and the
/// two runs would then differ by far more than rounding.
class SharedRouting {
 public:
  /// Wraps the kernel of each op that makes a DiscreteChoice. This must outlive the runs that use
  /// the catalog.
  void install(Catalog& catalog);

  /// From now on, runs choose for themselves and their choices are noted. It starts out so.
  void note();
  /// Collective. From now on, runs on rank 0 make the choices that any rank has noted. A choice is
  /// a near-tie if it is behind by no more than `tolerance` times the token's largest logit.
  void follow(World const& world, double tolerance);

  /// Since `follow`: the choices of a token that were near-ties, and the first that was none.
  std::int64_t near_ties() const { return near_ties_; }
  std::string const& fault() const { return fault_; }

 private:
  using Token = std::array<std::int64_t, 4>;  // step, node, example, and index in it
  using Choices = std::vector<std::int32_t>;

  void share(Launch const& launch);
  void judge(Token const& token, Choices const& choices, std::span<float const> logits);

  std::map<Token, Choices> noted_;
  bool follows_ = false;
  double tolerance_ = 0;
  std::int64_t near_ties_ = 0;
  std::string fault_;
};

}  // namespace keel
