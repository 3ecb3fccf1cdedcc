#pragma once

#include <keel/graph.hpp>
#include <string>
#include <vector>

namespace keel {

/// The means of the loss, with their terms' weights in their factors.
std::vector<Mean> loss_means(Graph const& graph);

/// Those, and then the metrics' means: the order of a program's totals.
std::vector<Mean> all_means(Graph const& graph);

/// The first of those, which a training step totals.
std::vector<Mean> training_means(Graph const& graph);

/// Whether all means of the loss count the same items. Backward can then start without knowing
/// how many there are, since the update can correct for it.
bool has_one_count(Graph const& graph);

/// What a node means as a loss or a metric, when the model file does not say which items count.
/// Sums and averages of labelled losses are taken apart, so that each has its own count. With
/// `must_be_labelled`, tokens that may be padding do not all count. Throws if it is ambiguous.
std::vector<Mean> means_in(Graph const& graph, TensorId items, bool must_be_labelled);

/// Of the loss's terms and then the metrics, the one that is just a language model's loss; or -1.
int language_model_term(Graph const& graph);

/// The tensor that the loss also takes from a reference model, or -1.
TensorId reference_source(Graph const& graph);

/// The sum and the number of the counted items of a Mean.
struct Total {
  double sum = 0;
  double count = 0;
};

struct Measured {
  double loss = 0;
  std::vector<double> terms;    // before their weights
  std::vector<double> metrics;  // as far as the totals go
};

/// A measure is NaN if none of its items counted. It then adds nothing to the loss.
Measured measure(Graph const& graph, std::vector<Total> const& totals);

}  // namespace keel
