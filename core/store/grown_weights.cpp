#include "store/grown_weights.hpp"

#include <fmt/core.h>

#include <algorithm>
#include <map>
#include <vector>

#include "store/elements.hpp"
#include "store/fresh.hpp"

namespace keel {
namespace {

class GrownWeights : public TensorSource {
 public:
  GrownWeights(std::unique_ptr<TensorSource> stored, Graph const& graph)
      : stored_(std::move(stored)) {
    for (auto const& parameter : graph.parameters) {
      auto const& [name, type] = graph.tensors[parameter.tensor];
      auto const old = stored_->shape(name);
      if (!old || *old == type.shape) continue;
      auto const width = elements(type.shape) / type.shape[0];
      if (elements(*old) != old->front() * width || old->front() > type.shape[0]) {
        throw InputError(fmt::format("{} cannot grow from {} to {}, which is not by rows. {}", name,
                                     to_string(*old), to_string(type.shape), advice_on_shape()));
      }
      grown_[name] = {type.shape, elements(*old), width};
    }
  }

  std::optional<Shape> shape(std::string const& name) const override {
    return grown_.contains(name) ? grown_.at(name).shape : stored_->shape(name);
  }

  void read(std::string const& name, std::int64_t first, std::span<float> to) const override {
    auto const found = grown_.find(name);
    if (found == grown_.end()) return stored_->read(name, first, to);
    auto& grown = found->second;
    auto const kept = std::clamp<std::int64_t>(grown.old_elements - first, 0, std::ssize(to));
    if (kept > 0) stored_->read(name, first, to.first(kept));
    if (kept < std::ssize(to) && grown.mean.empty()) grown.mean = mean_row(name, grown);
    for (auto i = kept; i < std::ssize(to); ++i) to[i] = grown.mean[(first + i) % grown.width];
  }

 private:
  struct Grown {
    Shape shape;
    std::int64_t old_elements = 0;
    std::int64_t width = 1;
    std::vector<float> mean = {};  // found when it is first needed
  };

  std::vector<float> mean_row(std::string const& name, Grown const& grown) const {
    std::vector<double> sums(grown.width);
    std::vector<float> values;
    for (std::int64_t first = 0; first < grown.old_elements; first += transfer_elements) {
      values.resize(std::min(transfer_elements, grown.old_elements - first));
      stored_->read(name, first, values);
      for (std::int64_t i = 0; i < std::ssize(values); ++i)
        sums[(first + i) % grown.width] += values[i];
    }
    auto const rows = grown.old_elements / grown.width;
    std::vector<float> mean;
    for (double const sum : sums)
      mean.push_back(static_cast<float>(sum / static_cast<double>(rows)));
    return mean;
  }

  std::unique_ptr<TensorSource> stored_;
  mutable std::map<std::string, Grown> grown_;
};

}  // namespace

std::unique_ptr<TensorSource> grow_weights(std::unique_ptr<TensorSource> stored,
                                           Graph const& graph) {
  return std::make_unique<GrownWeights>(std::move(stored), graph);
}

}  // namespace keel
