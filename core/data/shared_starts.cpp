#include "data/shared_starts.hpp"

#include <algorithm>
#include <numeric>

namespace keel {
namespace {

std::vector<Words> documents_at(Dataset const& data, std::int64_t position, int ids) {
  auto const words = data.example(position)[ids].value_or(Words{});
  std::vector<Words> documents;
  auto begin = words.begin();
  for (auto const length : data.documents(position)) {
    auto const end = begin + std::min(length, words.end() - begin);
    documents.emplace_back(begin, end);
    begin = end;
  }
  return documents;
}

}  // namespace

std::int64_t shared_tokens(Dataset const& data, std::int64_t position, int ids) {
  auto const earlier = position > 0 ? documents_at(data, position - 1, ids) : std::vector<Words>{};
  auto before = earlier.empty() ? Words{} : earlier.back();
  std::int64_t shared = 0;
  for (auto const& document : documents_at(data, position, ids)) {
    shared += std::ranges::mismatch(document, before).in1 - document.begin();
    before = document;
  }
  return shared;
}

bool gains_by_sharing(Dataset const& data, int ids) {
  constexpr std::int64_t sample = 64;
  std::int64_t shared = 0;
  std::int64_t all = 0;
  for (std::int64_t position = 0; position < std::min(sample, data.size()); ++position) {
    auto const lengths = data.documents(position);
    all = std::accumulate(lengths.begin(), lengths.end(), all);
    shared += shared_tokens(data, position, ids);
  }
  return 5 * shared >= all;
}

}  // namespace keel
