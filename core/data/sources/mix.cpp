#include "data/sources/mix.hpp"

#include <cmath>
#include <numeric>

#include "data/dataset.hpp"

namespace keel {
namespace {

using Parts = std::vector<std::unique_ptr<Dataset>>;

/// Passes each position on to one of several datasets.
class Composite : public Dataset {
 public:
  explicit Composite(Parts parts) : parts_(std::move(parts)) {
    for (auto const& part : parts_) size_ += part->size();
  }

  std::int64_t size() const override { return size_; }

  std::int64_t fill(std::int64_t position, Rows rows) const override {
    auto const& part = locate(position);
    return part.fill(position, rows);
  }

  Example example(std::int64_t position) const override {
    auto const& part = locate(position);
    return part.example(position);
  }

  std::vector<std::int64_t> documents(std::int64_t position) const override {
    auto const& part = locate(position);
    return part.documents(position);
  }

 protected:
  /// Turns `position` into the position within the part that it returns.
  virtual Dataset const& locate(std::int64_t& position) const = 0;

  Parts parts_;

 private:
  std::int64_t size_ = 0;
};

class Joined : public Composite {
 public:
  using Composite::Composite;

 private:
  Dataset const& locate(std::int64_t& position) const override {
    position %= size();
    auto part = parts_.begin();
    for (; position >= (*part)->size(); ++part) position -= (*part)->size();
    return **part;
  }
};

/// The parts are halved again and again. Of the first n positions, the first half gets its share of
/// n, rounded, so no position depends on a count kept along the way.
class Mixed : public Composite {
 public:
  Mixed(Parts parts, std::vector<double> const& weights) : Composite(std::move(parts)) {
    double const total = std::accumulate(weights.begin(), weights.end(), 0.0);
    for (double const weight : weights) {
      sums_.push_back(sums_.back() + std::max(std::llround(weight / total * 0x1p52), 1LL));
    }
  }

 private:
  Dataset const& locate(std::int64_t& position) const override {
    std::size_t begin = 0;
    for (auto end = parts_.size(); end - begin > 1;) {
      auto const middle = (begin + end) / 2;
      __int128_t const share = sums_[middle] - sums_[begin];
      __int128_t const whole = sums_[end] - sums_[begin];
      auto const taken = [&](std::int64_t count) {
        return static_cast<std::int64_t>((count * share + whole / 2) / whole);
      };
      bool const first_half = taken(position + 1) > taken(position);
      position = first_half ? taken(position) : position - taken(position);
      (first_half ? end : begin) = middle;
    }
    return *parts_[begin];
  }

  std::vector<std::int64_t> sums_ = {0};  // of the weights before each part
};

}  // namespace

bool is_mix(Value const& named) {
  return named.kind() == Value::Kind::list && !named.items().empty() &&
         named.items().front().kind() == Value::Kind::map;
}

Paths files_named_by(Value const& named) {
  if (named.kind() != Value::Kind::text && named.kind() != Value::Kind::list) return {};
  if (!is_mix(named)) return find_data_files(named);
  Paths files;
  for (auto const& part : named.items()) {
    for (auto& file : find_data_files(part["path"])) files.push_back(std::move(file));
  }
  return files;
}

std::unique_ptr<Dataset> mix_datasets(Parts parts, std::vector<double> const& weights) {
  if (parts.size() == 1) return std::move(parts.front());
  return std::make_unique<Mixed>(std::move(parts), weights);
}

std::unique_ptr<Dataset> join_datasets(Parts parts) {
  if (parts.size() == 1) return std::move(parts.front());
  return std::make_unique<Joined>(std::move(parts));
}

}  // namespace keel
