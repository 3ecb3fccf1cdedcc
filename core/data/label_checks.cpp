#include "data/label_checks.hpp"

#include <fmt/core.h>

#include <algorithm>
#include <cmath>
#include <keel/random.hpp>
#include <map>

#include "base/stop_request.hpp"

namespace keel {
namespace {

using Use = ModelInput::Use;

constexpr std::int64_t most_sampled = 4096;

bool has_counted_label(Example const& example, ModelInputs const& inputs) {
  for (std::size_t i = 0; i < inputs.all.size(); ++i) {
    auto const& input = inputs.all[i];
    auto const& words = example[i];
    if (input.use == Use::labels && words && inputs.counted_labels(input, *words) > 0) return true;
  }
  return false;
}

/// A sample at equal steps would misjudge a file whose classes take turns.
std::map<std::int32_t, double> class_shares(Dataset const& data, int labels) {
  auto const count = std::min(data.size(), most_sampled);
  RandomStream const random(0, 0, name_key("data.classes"));
  std::map<std::int32_t, double> shares;
  for (std::int64_t i = 0; i < count; ++i) {
    auto const position =
        count == data.size() ? i : static_cast<std::int64_t>(random.bits(i) % data.size());
    shares[data.example(position)[labels].value_or(Words{ignored_label})[0]] +=
        1 / static_cast<double>(count);
  }
  return shares;
}

}  // namespace

void require_labels(Dataset const& data, std::int64_t examples, ModelInputs const& inputs,
                    char const* key, Value const& named) {
  if (inputs.find(Use::labels) < 0) return;
  examples = std::min(examples, data.size());
  for (std::int64_t position = 0; position < examples; ++position) {
    heed_stop_request();
    if (has_counted_label(data.example(position), inputs)) return;
  }
  throw InputError(named.position(),
                   fmt::format("no label counts in the {} examples of {} that would be used, so "
                               "there is no loss. If they are truncated, raise data.seq_len. `keel "
                               "preview` shows what counts.",
                               examples, key));
}

std::string compare_classes(Dataset const& train, Dataset const& valid, ModelInputs const& inputs,
                            std::vector<std::string> const& names) {
  int const labels = inputs.find(Use::labels);
  if (labels < 0 || !inputs.all[labels].shape.empty()) return {};
  auto trained = class_shares(train, labels);
  auto held_out = class_shares(valid, labels);
  for (auto const& entry : held_out) trained.try_emplace(entry.first, 0);
  double distance = 0;
  auto worst = trained.begin()->first;
  for (auto const& [label, share] : trained) {
    distance += std::abs(held_out[label] - share) / 2;
    if (held_out[label] - share > held_out[worst] - trained[worst]) worst = label;
  }
  // Chance alone gives a distance of about 0.4 times this root.
  auto const sampled = static_cast<double>(std::min({train.size(), valid.size(), most_sampled}));
  if (distance < 0.2 + 0.5 * std::sqrt(static_cast<double>(trained.size()) / sampled)) return {};
  bool const is_named = worst >= 0 && worst < std::ssize(names);
  return fmt::format(
      "data.valid holds out the end of data.train, where the class {} has {:.0f}% of the rows, "
      "against {:.0f}% of the rest. Set data.holdout=sample, or give data.valid a file of its own.",
      is_named ? names[worst] : std::to_string(worst), 100 * held_out[worst], 100 * trained[worst]);
}

}  // namespace keel
