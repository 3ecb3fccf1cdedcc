#include "run/engine/packed_feed.hpp"

#include <algorithm>
#include <bit>
#include <cstring>
#include <map>
#include <numeric>
#include <utility>

#include "comm/world.hpp"

namespace keel {
namespace {

using Sizes = std::vector<Lengths>;

/// Every example's size, when rank r has measured examples r, r + ranks and so on.
Sizes share(Sizes const& mine, std::int64_t examples, World const& world) {
  constexpr auto each = sizeof(Lengths);
  auto const all =
      world.all_gather(std::string(reinterpret_cast<char const*>(mine.data()), mine.size() * each));
  Sizes sizes(examples);
  for (std::size_t example = 0; example < sizes.size(); ++example) {
    std::memcpy(&sizes[example], all[example % all.size()].data() + example / all.size() * each,
                each);
  }
  return sizes;
}

Lengths lengths_of(std::span<Place const> places, std::int64_t counted) {
  Lengths size{std::ssize(places), counted, places.empty() ? 1 : 0};
  for (auto const& place : places) {
    if (place.before > 0) continue;
    ++size.documents;
    for (int i = 0; i < document_classes && place.after >= document_class(i); ++i)
      ++size.longer_documents[i];
  }
  return size;
}

/// For each number below `size`, where `values` first has it, or -1.
std::vector<std::int32_t> inverse(std::vector<std::int32_t> const& values, std::int64_t size) {
  std::vector<std::int32_t> found(size, -1);
  for (auto at = static_cast<std::int32_t>(values.size()); at-- > 0;) found[values[at]] = at;
  return found;
}

/// For each pick, whether it is the first of its stored token, and the next such pick or -1.
std::vector<std::int32_t> repeats_of(std::span<std::int32_t const> picks,
                                     std::vector<std::int32_t> const& stored) {
  std::vector<std::int32_t> links;
  std::vector<std::int32_t> latest(stored.size(), -1);
  for (std::int32_t at = 0; at < std::ssize(picks); ++at) {
    auto const before = std::exchange(latest[stored[picks[at]]], at);
    if (before >= 0) links[2 * before + 1] = at;
    links.insert(links.end(), {before < 0 ? 1 : 0, -1});
  }
  return links;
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

std::int64_t PackedFeed::width(std::size_t input) const {
  bool const by_token = packing_.input_extents[input] != Extent::fixed;
  return std::ssize(loaded_[input]) / (by_token ? packing_.padded_length : 1);
}

std::int64_t PackedFeed::append(Row& row, std::int64_t example, ExampleWriter const& write,
                                DocumentReader const& documents) {
  std::vector<std::span<std::byte>> padded;
  padded.reserve(loaded_.size());
  for (auto& words : loaded_) padded.push_back(std::as_writable_bytes(std::span(words)));
  auto const reported = write(example, padded);

  auto const first = static_cast<std::int32_t>(row.places.size());
  std::int32_t tokens = packing_.tables.contains(Packing::Table::first) ? 1 : 0;
  for (std::int32_t token = 0; token < packing_.padded_length; ++token) {
    bool counted = false;
    for (auto const& marks : packing_.marks) {
      if (loaded_[marks.input][token] == marks.idle) continue;
      tokens = token + 1;
      counted = counted || marks.counted;
    }
    if (counted) row.counted.push_back(first + token);
  }
  row.firsts.push_back(first);
  row.inputs.resize(loaded_.size());
  for (std::size_t input = 0; input < loaded_.size(); ++input) {
    auto const items = packing_.input_extents[input] == Extent::fixed ? 1 : tokens;
    std::copy_n(loaded_[input].begin(), items * width(input),
                std::back_inserter(row.inputs[input]));
  }

  auto lengths = documents ? documents(example) : std::vector<std::int64_t>{};
  lengths.resize(std::max<std::size_t>(lengths.size(), 1));
  lengths.back() = packing_.padded_length;  // the last document takes in any marked padding
  std::int32_t begin = 0;
  for (auto const length : lengths) {
    auto const end = static_cast<std::int32_t>(std::min<std::int64_t>(begin + length, tokens));
    for (auto index = begin; index < end; ++index) {
      row.places.push_back({static_cast<std::int32_t>(example), index, index - begin, index - begin,
                            end - 1 - index});
    }
    begin = end;
  }
  return reported;
}

std::span<std::int32_t> PackedFeed::memory(int input, int micro_batch) const {
  auto const words = rows_[input].size() / sizeof(std::int32_t) / job_.batching.micro_batches;
  return {reinterpret_cast<std::int32_t*>(rows_[input].data()) + micro_batch * words, words};
}

// Two tokens are one if they have the same inputs and the same token before them.
PackedFeed::Words PackedFeed::distinct_tokens(Row const& row) const {
  std::map<Words, std::int32_t> known;
  Words stored;
  for (auto const& place : row.places) {
    Words key{place.before == 0 ? -1 : stored.back()};
    for (std::size_t input = 0; input < loaded_.size(); ++input) {
      if (packing_.input_extents[input] != Extent::distinct) continue;
      std::copy_n(&row.inputs[input][stored.size() * width(input)], width(input),
                  std::back_inserter(key));
    }
    stored.push_back(known.try_emplace(std::move(key), known.size()).first->second);
  }
  return stored;
}

void PackedFeed::store(Row const& row, Words const& stored, int micro_batch,
                       Lengths const& lengths) const {
  // A stored token is the first of the row's that is stored there, or filler.
  auto const source = inverse(stored, lengths.tokens);
  Words in_order(std::max(lengths.tokens, job_.batching.per_rank));
  std::iota(in_order.begin(), in_order.end(), 0);

  // Entry i of the input gets the item `picks[i]`, or `filler` if there is no such item.
  auto const write = [&](int input, Words const& picks, std::span<std::int32_t const> items,
                         std::span<std::int32_t const> filler) {
    auto const extent = packing_.input_extents[input];
    auto const entries = extent == Extent::fixed ? job_.batching.per_rank : lengths.of(extent);
    auto to = memory(input, micro_batch).begin();
    for (std::int64_t i = 0; i < entries; ++i) {
      auto const at = i < std::ssize(picks) ? picks[i] * std::ssize(filler) : -1;
      bool const exists = at >= 0 && at < std::ssize(items);
      to = std::copy_n(exists ? &items[at] : filler.data(), filler.size(), to);
    }
  };
  for (int input = 0; input < std::ssize(loaded_); ++input) {
    auto const extent = packing_.input_extents[input];
    auto const& picks = extent == Extent::fixed     ? in_order
                        : extent == Extent::counted ? row.counted
                                                    : source;
    write(input, picks, row.inputs[input], Words(width(input), padding_[input]));
  }

  using Table = Packing::Table;
  std::span const places(reinterpret_cast<std::int32_t const*>(row.places.data()),
                         row.places.size() * place_fields);
  auto const no_place = std::bit_cast<std::array<std::int32_t, place_fields>>(Place{});
  Words const none{-1};
  Words const no_link{0, -1};
  for (auto const& [table, input] : packing_.tables) {
    switch (table) {
      case Table::places: write(input, source, places, no_place); break;
      case Table::counted: write(input, row.counted, stored, none); break;
      case Table::first: write(input, row.firsts, stored, none); break;
      case Table::spread:
        write(input, packing_.shares_starts ? in_order : source,
              inverse(row.counted, std::ssize(stored)), none);
        break;
      case Table::places_in_order: write(input, in_order, places, no_place); break;
      case Table::in_order: write(input, in_order, stored, none); break;
      case Table::stored: write(input, in_order, source, none); break;
      case Table::in_order_repeats:
        write(input, in_order, repeats_of(std::span(in_order).first(stored.size()), stored),
              no_link);
        break;
      case Table::counted_repeats:
        write(input, in_order, repeats_of(row.counted, stored), no_link);
        break;
    }
  }
}

PackedFeed::Fed PackedFeed::feed(std::int64_t examples, ExampleWriter const& write,
                                 DocumentReader const& documents, World const& world) {
  Fed fed;
  Sizes mine;
  world.together([&] {
    for (std::int64_t example = world.rank(); example < examples; example += world.size()) {
      Row alone;
      fed.tokens += append(alone, example, write, documents);
      mine.push_back(lengths_of(alone.places, std::ssize(alone.counted)));
    }
  });
  fed.deal = deal(share(mine, examples, world), packing_, job_.batching);
  for (int micro_batch = 0; micro_batch < job_.batching.micro_batches; ++micro_batch) {
    Row row{.inputs = std::vector<Words>(loaded_.size())};
    auto const& own = fed.deal.examples[micro_batch][own_row_];
    for (auto const example : own) append(row, example, write, documents);
    auto& lengths = fed.deal.lengths[micro_batch];
    // A leaf is not filled up to match those beside it, which depend on the mesh.
    bool const is_leaf = job_.batching.same_bits;
    if (is_leaf) lengths = {1, 1, 0};
    if (is_leaf && !own.empty())
      lengths = lengths.with(lengths_of(row.places, std::ssize(row.counted)), std::ranges::max);
    Words stored(row.places.size());
    if (packing_.shares_starts) {
      stored = distinct_tokens(row);
      std::int64_t const distinct = stored.empty() ? 1 : std::ranges::max(stored) + 1;
      lengths.distinct =
          is_leaf ? distinct
                  : round_up(std::ranges::max(world.all_gather(distinct)), packing_.grain);
    } else {
      auto const stripe = static_cast<std::int32_t>(lengths.tokens / packing_.stripes);
      for (std::int32_t token = 0; token < std::ssize(stored); ++token)
        stored[token] = token % packing_.stripes * stripe + token / packing_.stripes;
    }
    store(row, stored, micro_batch, lengths);
  }
  return fed;
}

}  // namespace keel
