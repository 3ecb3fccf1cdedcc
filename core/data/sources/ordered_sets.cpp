#include "data/sources/ordered_sets.hpp"

#include <algorithm>

#include "data/sample_order.hpp"
#include "data/sources/mix.hpp"
#include "data/sources/sources.hpp"

namespace keel {
namespace {

/// An example as it is stored, and what decides its masks.
struct Drawn {
  Example example;
  RandomStream masks;
};

RandomStream masks_at(std::uint64_t seed, std::int64_t position) {
  return {seed, static_cast<std::uint64_t>(position), name_key("data.masks")};
}

template <class Interface>
class Collated : public Interface {
 public:
  explicit Collated(std::shared_ptr<Collator const> collator) : collator_(std::move(collator)) {}

  std::int64_t fill(std::int64_t position, Rows rows) const override {
    auto drawn = draw(position);
    return collator_->write(std::move(drawn.example), drawn.masks, rows);
  }

  Example example(std::int64_t position) const override {
    auto drawn = draw(position);
    return collator_->labelled(std::move(drawn.example), drawn.masks);
  }

  std::vector<std::int64_t> documents(std::int64_t position) const override {
    return collator_->documents(draw(position).example);
  }

 private:
  virtual Drawn draw(std::int64_t position) const = 0;

  std::shared_ptr<Collator const> collator_;
};

std::vector<double> weights_of(std::vector<SourceState> const& sources) {
  std::vector<double> weights;
  for (auto const& source : sources) {
    if (source.weight > 0) weights.push_back(source.weight);
  }
  return weights;
}

/// The examples that it would have taken to get there at the source's present stride.
std::int64_t examples_before(SourceState const& source) {
  auto const& at = source.position;
  return at.epoch * source.examples + std::max<std::int64_t>(source.examples - at.left, 0);
}

SourcePosition after(std::int64_t examples, SourceState const& source) {
  auto at = source.position;
  if (examples < at.left) {
    at.items += examples * source.stride;
    at.left -= examples;
    return at;
  }
  auto const beyond = examples - at.left;
  auto const taken = beyond % source.examples;
  return {at.epoch + 1 + beyond / source.examples, taken * source.stride, source.examples - taken,
          source.stride, at.order};
}

class MixedSources : public Collated<TrainingSet> {
 public:
  MixedSources(std::vector<TrainingPart> parts, std::shared_ptr<Collator const> collator,
               std::uint64_t seed, bool shuffle)
      : Collated(std::move(collator)), seed_(seed), shuffle_(shuffle) {
    for (auto& part : parts) {
      size_ += part.examples->size();
      examples_.push_back(std::move(part.examples));
      origin_.sources.push_back(std::move(part.state));
    }
    turns_ = Turns(weights_of(origin_.sources));
  }

  std::int64_t size() const override { return size_; }
  DataOrigin const& origin() const override { return origin_; }

  std::int64_t carry_on(DataOrigin const& earlier, std::int64_t drawn,
                        SourceMatches const& matches) override {
    if (takes_same_turns(earlier, matches)) {
      origin_.drawn = earlier.drawn;
      for (std::size_t i = 0; i < examples_.size(); ++i)
        origin_.sources[i].position = earlier.sources[i].position;
      origin_.sources.insert(origin_.sources.end(), earlier.sources.begin() + std::ssize(examples_),
                             earlier.sources.end());
      return drawn;
    }
    auto reached = earlier.sources;
    Turns const turns(weights_of(reached));
    for (std::size_t i = 0; i < reached.size() && reached[i].weight > 0; ++i)
      reached[i].position = after(turns.turns_of(i, drawn - earlier.drawn), reached[i]);

    std::vector<bool> is_used(reached.size());
    origin_.drawn = 0;
    for (std::size_t i = 0; i < examples_.size(); ++i) {
      auto& source = origin_.sources[i];
      if (auto const match = matches[i]) {
        source.position = translated(reached[*match], source, *examples_[i]);
        is_used[*match] = true;
      }
      origin_.drawn += examples_before(source);
    }
    // A source that comes back later carries on too.
    for (std::size_t i = 0; i < reached.size(); ++i) {
      if (!is_used[i]) origin_.sources.emplace_back(std::move(reached[i])).weight = 0;
    }
    return origin_.drawn;
  }

 private:
  bool takes_same_turns(DataOrigin const& earlier, SourceMatches const& matches) const {
    if (weights_of(earlier.sources).size() != examples_.size()) return false;
    for (std::size_t i = 0; i < examples_.size(); ++i) {
      auto const& was = earlier.sources[i];
      auto const& is = origin_.sources[i];
      bool const same_share =
          was.weight / earlier.sources[0].weight == is.weight / origin_.sources[0].weight;
      bool const same_cut = was.examples == is.examples && was.stride == is.stride &&
                            was.counts_tokens == is.counts_tokens && was.items == is.items;
      if (matches[i] != i || !same_share || !same_cut) return false;
    }
    return true;
  }

  SourcePosition translated(SourceState const& was, SourceState const& is,
                            Examples const& examples) const {
    auto at = was.position;
    // Long documents are as many examples as data.seq_len makes of them.
    bool const is_recut =
        !is.counts_tokens && was.fingerprint != is.fingerprint && was.contents == is.contents;
    if (is_recut || was.counts_tokens != is.counts_tokens) {
      __int128_t const done = std::max<std::int64_t>(was.examples - at.left, 0);
      at.items = static_cast<std::int64_t>(done * is.examples / was.examples) * is.stride;
      at.grain = is.stride;
    }
    if (!shuffle_) {
      at.grain = is.stride;
      at.left = examples.examples_in(std::max<std::int64_t>(is.items - at.items, 0), is.stride);
      return at;
    }
    // The pieces that are left can be cut smaller. Larger ones would join unrelated text.
    if (at.items == 0 || at.grain % is.stride != 0 || at.items % is.stride != 0) {
      at.grain = is.stride;
      at.items -= at.items % is.stride;
    }
    auto const items = examples.examples_in(is.items, at.grain) * at.grain;
    at.left = std::max<std::int64_t>(items - at.items, 0) / is.stride;
    return at;
  }

  Drawn draw(std::int64_t position) const override {
    auto const [part, earlier] = turns_.at(position - origin_.drawn);
    auto const& source = origin_.sources[part];
    auto const& examples = *examples_[part];
    auto const at = after(earlier, source);
    auto const seed = seed_of_part(seed_, at.order);
    auto item = at.items;
    if (shuffle_) {
      auto const pieces = examples.examples_in(source.items, at.grain);
      item = shuffled_sample(seed, pieces, at.epoch * pieces + item / at.grain) * at.grain +
             item % at.grain;
    }
    return {examples.starting_at(item), masks_at(seed, examples_before(source) + earlier)};
  }

  std::vector<std::shared_ptr<Examples const>> examples_;
  DataOrigin origin_;
  Turns turns_{{}};
  std::uint64_t seed_;
  bool shuffle_;
  std::int64_t size_ = 0;
};

class InFileOrder : public Collated<Dataset> {
 public:
  InFileOrder(std::shared_ptr<Examples const> examples, std::shared_ptr<Collator const> collator,
              std::uint64_t seed)
      : Collated(std::move(collator)), examples_(std::move(examples)), seed_(seed) {}

  std::int64_t size() const override { return examples_->size(); }

 private:
  Drawn draw(std::int64_t position) const override {
    position %= size();
    return {examples_->starting_at(position * examples_->stride()), masks_at(seed_, position)};
  }

  std::shared_ptr<Examples const> examples_;
  std::uint64_t seed_;
};

/// Passes each position on to one of several datasets: by turns, or else end to end.
class Composite : public Dataset {
 public:
  Composite(DatasetParts parts, std::optional<Turns> turns)
      : parts_(std::move(parts)), turns_(std::move(turns)) {
    for (auto const& part : parts_) starts_.push_back(starts_.back() + part->size());
  }

  std::int64_t size() const override { return starts_.back(); }

  std::int64_t fill(std::int64_t position, Rows rows) const override {
    auto const turn = locate(position);
    return parts_[turn.part]->fill(turn.earlier, rows);
  }

  Example example(std::int64_t position) const override {
    auto const turn = locate(position);
    return parts_[turn.part]->example(turn.earlier);
  }

  std::vector<std::int64_t> documents(std::int64_t position) const override {
    auto const turn = locate(position);
    return parts_[turn.part]->documents(turn.earlier);
  }

 private:
  Turns::Turn locate(std::int64_t position) const {
    if (turns_) return turns_->at(position);
    position %= size();
    auto const start = std::ranges::upper_bound(starts_, position) - 1;
    return {static_cast<std::size_t>(start - starts_.begin()), position - *start};
  }

  DatasetParts parts_;
  std::optional<Turns> turns_;
  std::vector<std::int64_t> starts_ = {0};
};

}  // namespace

std::uint64_t seed_of_part(std::uint64_t seed, std::int64_t order) {
  return order == 0 ? seed : combined(seed, order);
}

std::unique_ptr<TrainingSet> training_set(std::vector<TrainingPart> parts,
                                          std::shared_ptr<Collator const> collator,
                                          std::uint64_t seed, bool shuffle) {
  return std::make_unique<MixedSources>(std::move(parts), std::move(collator), seed, shuffle);
}

std::shared_ptr<Dataset const> validation_set(std::shared_ptr<Examples const> examples,
                                              std::shared_ptr<Collator const> collator,
                                              std::uint64_t seed) {
  return std::make_shared<InFileOrder>(std::move(examples), std::move(collator), seed);
}

std::unique_ptr<Dataset> join_datasets(DatasetParts parts) {
  return std::make_unique<Composite>(std::move(parts), std::nullopt);
}

std::unique_ptr<Dataset> mix_datasets(DatasetParts parts, std::vector<double> const& weights) {
  return std::make_unique<Composite>(std::move(parts), Turns(weights));
}

}  // namespace keel
