#include "run/check/shared_routing.hpp"

#include <fmt/core.h>

#include <algorithm>
#include <cmath>
#include <cstring>
#include <keel/places.hpp>

#include "kernels/host_copies.hpp"

namespace keel {
namespace {

template <class T>
std::vector<T> on_host(Launch const& launch, TensorRef const& tensor) {
  std::vector<T> values(bytes(tensor.type) / sizeof(T));
  copy_to_host(launch, values.data(), tensor.data, bytes(tensor.type));
  return values;
}

/// For each of this rank's tokens, its example in the step and its index in that.
std::vector<Place> places_in_step(Launch const& launch) {
  if (has_places(launch.attrs)) return on_host<Place>(launch, launch.inputs.back());
  auto const& logits = launch.inputs[0];
  auto const& shape = logits.type.shape;
  std::vector<Place> places(elements(shape) / shape.back());
  for (std::int64_t token = 0; token < std::ssize(places); ++token) {
    auto rest = token;
    std::int64_t index = 0;
    std::int64_t stride = 1;
    for (int dim = logits.type.leading - 1; dim > 0; --dim) {
      index += (logits.offset[dim] + rest % shape[dim]) * stride;
      stride *= logits.whole[dim];
      rest /= shape[dim];
    }
    places[token] = {static_cast<std::int32_t>(launch.step.first_example + logits.offset[0] + rest),
                     static_cast<std::int32_t>(index)};
  }
  return places;
}

}  // namespace

void SharedRouting::install(Catalog& catalog) {
  for (auto const& [name, op] : catalog.ops) {
    if (!op.choice) continue;
    auto const& given = op.choice->given_kernel;
    auto& kernel = catalog.kernels.at(name);
    kernel = [this, own = kernel,
              rest = given.empty() ? Kernel{} : catalog.kernels.at(given)](Launch const& launch) {
      own(launch);
      share(launch);
      if (follows_ && rest) rest(launch);
    };
  }
}

void SharedRouting::note() {
  noted_.clear();
  follows_ = false;
}

void SharedRouting::follow(World const& world, double tolerance) {
  // For each token: the token, how many choices it has, and those.
  std::vector<std::int64_t> words;
  for (auto const& [token, choices] : noted_) {
    words.insert(words.end(), token.begin(), token.end());
    words.push_back(std::ssize(choices));
    words.insert(words.end(), choices.begin(), choices.end());
  }
  constexpr auto word = sizeof(std::int64_t);
  for (auto const& message :
       world.gather({reinterpret_cast<char const*>(words.data()), words.size() * word})) {
    if (message.empty()) continue;
    words.resize(message.size() / word);
    std::memcpy(words.data(), message.data(), message.size());
    for (auto at = words.begin(); at != words.end(); at += 5 + at[4])
      noted_.emplace(Token{at[0], at[1], at[2], at[3]}, Choices(at + 5, at + 5 + at[4]));
  }
  follows_ = true;
  tolerance_ = tolerance;
  near_ties_ = 0;
  fault_.clear();
}

void SharedRouting::share(Launch const& launch) {
  auto const& output = launch.outputs[0];
  auto const active = output.type.shape.back();
  auto const experts = launch.inputs[0].type.shape.back();
  auto const places = places_in_step(launch);
  auto const logits = on_host<float>(launch, launch.inputs[0]);
  auto all = on_host<std::int32_t>(launch, output);
  for (std::int64_t i = 0; i < std::ssize(places); ++i) {
    if (places[i].example < 0 || places[i].example >= launch.step.examples) continue;
    Token const token = {launch.step.step, static_cast<std::int64_t>(launch.node_key),
                         places[i].example, places[i].index};
    auto const own = all.begin() + i * active;
    if (!follows_) noted_.emplace(token, Choices(own, own + active));
    auto const found = noted_.find(token);
    if (!follows_ || found == noted_.end()) continue;
    auto const& theirs = found->second;
    if (std::is_permutation(theirs.begin(), theirs.end(), own)) continue;
    judge(token, theirs, std::span(logits).subspan(i * experts, experts));
    std::copy(theirs.begin(), theirs.end(), own);
  }
  if (follows_) copy_from_host(launch, output.data, all.data(), bytes(output.type));
}

void SharedRouting::judge(Token const& token, Choices const& choices,
                          std::span<float const> logits) {
  float worst_chosen = INFINITY;
  float best_left = -INFINITY;
  float largest = 0;
  for (std::int32_t expert = 0; expert < std::ssize(logits); ++expert) {
    if (std::count(choices.begin(), choices.end(), expert) > 0) {
      worst_chosen = std::min(worst_chosen, logits[expert]);
    } else {
      best_left = std::max(best_left, logits[expert]);
    }
    if (std::isfinite(logits[expert])) largest = std::max(largest, std::abs(logits[expert]));
  }
  if (best_left - worst_chosen <= tolerance_ * largest) {
    ++near_ties_;
  } else if (fault_.empty()) {
    fault_ = fmt::format(
        "token {} of example {} went to an expert whose logit is {:.3g} behind another's on one "
        "plain rank, which is no near-tie.",
        token[3], token[2], best_left - worst_chosen);
  }
}

}  // namespace keel
