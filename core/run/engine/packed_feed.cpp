#include "run/engine/packed_feed.hpp"

#include <algorithm>
#include <cstring>
#include <keel/places.hpp>
#include <numeric>
#include <utility>

#include "comm/world.hpp"
#include "plan/packing/stripes.hpp"

namespace keel {
namespace {

using Sizes = std::vector<Packing::Lengths>;

/// Every example's size, when rank r has measured examples r, r + ranks and so on.
Sizes share(Sizes const& mine, std::int64_t examples, World const& world) {
  constexpr auto each = sizeof(Packing::Lengths);
  auto const all =
      world.all_gather(std::string(reinterpret_cast<char const*>(mine.data()), mine.size() * each));
  Sizes sizes(examples);
  for (std::size_t example = 0; example < sizes.size(); ++example) {
    std::memcpy(&sizes[example], all[example % all.size()].data() + example / all.size() * each,
                each);
  }
  return sizes;
}

}  // namespace

PackedFeed::PackedFeed(Job const& job, Packing const& packing, Program const& program,
                       std::vector<std::span<std::byte>> rows, std::vector<std::int32_t> padding)
    : job_(job),
      packing_(packing),
      own_row_(program.first_example / job.batching.per_rank),
      rows_(std::move(rows)),
      padding_(std::move(padding)) {
  for (auto const& input : job.graph.inputs) {
    auto const& shape = job.graph.tensors[input.tensor].type.shape;
    loaded_.emplace_back(elements(shape) / shape[0]);
  }
}

std::int64_t PackedFeed::load(std::int64_t example, ExampleWriter const& write,
                              DocumentReader const& documents) {
  std::vector<std::span<std::byte>> rows;
  rows.reserve(loaded_.size());
  for (auto& words : loaded_) rows.push_back(std::as_writable_bytes(std::span(words)));
  document_ends_ = documents ? documents(example) : std::vector<std::int64_t>{};
  std::partial_sum(document_ends_.begin(), document_ends_.end(), document_ends_.begin());
  if (!document_ends_.empty()) document_ends_.pop_back();
  document_ends_.push_back(packing_.padded_length);
  return write(example, rows);
}

bool PackedFeed::is_counted(std::int64_t token) const {
  return std::any_of(packing_.marks.begin(), packing_.marks.end(), [&](Packing::Marks marks) {
    return packing_.fed_by[marks.input] == Packing::counted &&
           loaded_[marks.input][token] != marks.idle;
  });
}

Packing::Lengths PackedFeed::loaded_size() const {
  std::int64_t tokens = packing_.first_tokens >= 0 ? 1 : 0;
  for (auto const& marks : packing_.marks) {
    auto const& words = loaded_[marks.input];
    auto const last = std::find_if(words.rbegin(), words.rend(),
                                   [&](std::int32_t word) { return word != marks.idle; });
    tokens = std::max(tokens, words.rend() - last);
  }
  std::int64_t counted = 0;
  for (std::int64_t token = 0; token < tokens; ++token) counted += is_counted(token) ? 1 : 0;
  auto const last = std::lower_bound(document_ends_.begin(), document_ends_.end(), tokens);
  Packing::Lengths size{tokens, counted, last - document_ends_.begin() + 1};
  std::int64_t begin = 0;
  for (auto const end : document_ends_) {
    auto const length = std::min(end, tokens) - std::exchange(begin, end);
    for (int i = 0; i < document_classes && length > document_class(i); ++i)
      ++size[Packing::longer_documents + i];
  }
  return size;
}

std::int32_t* PackedFeed::row(int input, int micro_batch) const {
  auto const stride = rows_[input].size() / job_.batching.micro_batches;
  return reinterpret_cast<std::int32_t*>(rows_[input].data() + micro_batch * stride);
}

void PackedFeed::clear(int micro_batch, Packing::Lengths lengths) const {
  for (int input = 0; input < std::ssize(loaded_); ++input) {
    auto const length = packing_.fed_by[input];
    auto const words = std::ssize(loaded_[input]);
    std::fill_n(row(input, micro_batch),
                length < 0 ? words * job_.batching.per_rank
                           : words / packing_.padded_length * lengths[length],
                padding_[input]);
  }
  if (packing_.places >= 0) {
    std::fill_n(reinterpret_cast<Place*>(row(packing_.places, micro_batch)),
                lengths[Packing::tokens], Place{});
  }
  if (packing_.counted_tokens >= 0) {
    std::fill_n(row(packing_.counted_tokens, micro_batch), lengths[Packing::counted], -1);
  }
  if (packing_.first_tokens >= 0) {
    std::fill_n(row(packing_.first_tokens, micro_batch), job_.batching.per_rank, -1);
  }
}

void PackedFeed::write_places(std::int64_t example, int micro_batch, std::int64_t at) const {
  auto* const places = reinterpret_cast<Place*>(row(packing_.places, micro_batch)) + at;
  auto const tokens = loaded_size()[Packing::tokens];
  std::int32_t begin = 0;
  for (auto const document_end : document_ends_) {
    auto const end = static_cast<std::int32_t>(std::min(document_end, tokens));
    for (auto index = begin; index < end; ++index) {
      places[index] = {static_cast<std::int32_t>(example), index, index - begin, index - begin,
                       end - 1 - index};
    }
    begin = end;
  }
}

void PackedFeed::place(std::int64_t example, int micro_batch, Packing::Lengths at) const {
  auto const tokens = loaded_size()[Packing::tokens];
  auto const slot = example % job_.batching.per_rank;
  std::vector<std::int32_t> counted;
  for (std::int32_t token = 0; token < tokens; ++token) {
    if (is_counted(token)) counted.push_back(token);
  }
  for (int input = 0; input < std::ssize(loaded_); ++input) {
    auto const& words = loaded_[input];
    auto* const into = row(input, micro_batch);
    if (packing_.fed_by[input] == Packing::counted) {
      std::transform(counted.begin(), counted.end(), into + at[Packing::counted],
                     [&](std::int32_t token) { return words[token]; });
    } else if (packing_.fed_by[input] == Packing::tokens) {
      auto const width = std::ssize(words) / packing_.padded_length;
      std::copy_n(words.begin(), tokens * width, into + at[Packing::tokens] * width);
    } else {
      std::copy(words.begin(), words.end(), into + slot * std::ssize(words));
    }
  }
  auto const first = static_cast<std::int32_t>(at[Packing::tokens]);
  if (packing_.places >= 0) write_places(example, micro_batch, first);
  if (packing_.counted_tokens >= 0) {
    std::transform(counted.begin(), counted.end(),
                   row(packing_.counted_tokens, micro_batch) + at[Packing::counted],
                   [&](std::int32_t token) { return first + token; });
  }
  if (packing_.first_tokens >= 0) row(packing_.first_tokens, micro_batch)[slot] = first;
}

/// Stores a finished row stripe by stripe.
void PackedFeed::deal_tokens(int micro_batch, Packing::Lengths lengths,
                             std::int64_t stripes) const {
  auto const tokens = lengths[Packing::tokens];
  for (int input = 0; input < std::ssize(packing_.fed_by); ++input) {
    if (packing_.fed_by[input] != Packing::tokens) continue;
    auto const width = input == packing_.places
                           ? place_fields
                           : std::ssize(loaded_[input]) / packing_.padded_length;
    auto* const stored = row(input, micro_batch);
    Words const in_order(stored, stored + tokens * width);
    for (std::int64_t token = 0; token < tokens; ++token)
      std::copy_n(&in_order[token * width], width,
                  stored + striped(token, tokens, stripes) * width);
  }
  auto const follow = [&](int input, std::int64_t count) {
    if (input < 0) return;
    for (auto& token : std::span(row(input, micro_batch), count)) {
      if (token >= 0) token = static_cast<std::int32_t>(striped(token, tokens, stripes));
    }
  };
  follow(packing_.counted_tokens, lengths[Packing::counted]);
  follow(packing_.first_tokens, job_.batching.per_rank);
}

PackedFeed::Fed PackedFeed::feed(std::int64_t examples, ExampleWriter const& write,
                                 DocumentReader const& documents, World const& world) {
  Fed fed;
  Sizes mine;
  world.together([&] {
    for (std::int64_t example = world.rank(); example < examples; example += world.size()) {
      fed.tokens += load(example, write, documents);
      mine.push_back(loaded_size());
    }
  });
  auto const sizes = share(mine, examples, world);
  auto const& dealt = fed.deal = deal(sizes, packing_, job_.batching);
  for (int micro_batch = 0; micro_batch < job_.batching.micro_batches; ++micro_batch) {
    clear(micro_batch, dealt.lengths[micro_batch]);
    Packing::Lengths at{};
    for (auto const example : dealt.examples[micro_batch][own_row_]) {
      load(example, write, documents);
      place(example, micro_batch, at);
      std::transform(at.begin(), at.end(), sizes[example].begin(), at.begin(), std::plus());
    }
    if (auto const* const axis = token_axis(job_.mesh))
      deal_tokens(micro_batch, dealt.lengths[micro_batch], axis->degree);
  }
  return fed;
}

}  // namespace keel
