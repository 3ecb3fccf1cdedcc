#include "run/engine/decoder.hpp"

#include <algorithm>
#include <keel/places.hpp>

#include "graph/decoding.hpp"

namespace keel {
namespace {

/// Entries [first, first + count) of dimension `dim`, before which all have one.
void narrow_to(TensorRef& tensor, std::size_t dim, std::int64_t first, std::int64_t count) {
  auto& shape = tensor.type.shape;
  tensor.data = static_cast<std::byte*>(tensor.data) + bytes(tensor.type) / shape[dim] * first;
  shape[dim] = tensor.whole[dim] = count;
}

void narrow_to_slot(TensorRef& state, int slot) {
  narrow_to(state, 0, slot, 1);
  for (auto* const sizes : {&state.type.shape, &state.offset, &state.whole})
    sizes->erase(sizes->begin());
}

}  // namespace

Decoder::Decoder(Job const& job, Plan const& plan, DecodingMemory const& memory,
                 Machine const& machine)
    : job_(job),
      plan_(plan),
      memory_(memory),
      device_(machine.device()),
      inputs_(job.graph),
      kernels_(kernels_for_slots()),
      scheduler_(plan, kernels_, device_, machine.communicator()),
      step_{.training = false, .examples = job.decoding.slots, .precision = job.precision} {}

Catalog Decoder::kernels_for_slots() const {
  Catalog catalog;
  catalog.kernels = job_.catalog->kernels;
  for (auto const& instruction : plan_.instructions) {
    auto const* const call = std::get_if<Call>(&instruction.action);
    if (call == nullptr || call->signature->attrs[states_by_text].is_null()) continue;
    auto const found = job_.catalog->kernels.find(call->signature->kernel);
    if (found == job_.catalog->kernels.end()) continue;
    catalog.kernels[found->first] = [this, found](Launch const& launch) {
      launch_by_text(found->second, launch);
    };
  }
  return catalog;
}

void Decoder::launch_by_text(Kernel const& kernel, Launch const& all) const {
  std::int64_t first = 0;
  for (auto const& text : running_) {
    std::vector inputs(all.inputs.begin(), all.inputs.end());
    std::vector outputs(all.outputs.begin(), all.outputs.end());
    for (auto* const operands : {&inputs, &outputs}) {
      for (auto& tensor : *operands) {
        if (has_tokens(tensor.type)) narrow_to(tensor, 1, first, std::ssize(text.ids));
      }
    }
    auto const before_places = std::span(inputs).first(inputs.size() - 1);
    for (auto& state : before_places.last(all.attrs[states_by_text].integer()))
      narrow_to_slot(state, text.slot);
    auto own = all;
    own.inputs = inputs;
    own.outputs = outputs;
    kernel(own);
    first += std::ssize(text.ids);
  }
}

bool Decoder::is_collective() const {
  return std::any_of(plan_.instructions.begin() + memory_.pass_begins, plan_.instructions.end(),
                     [](Instruction const& instruction) {
                       return std::holds_alternative<Collective>(instruction.action);
                     });
}

void Decoder::begin(bool tf32) {
  step_.tf32 = tf32;
  scheduler_.set_lengths({Lengths{}}, {});
  scheduler_.run(step_, 0, memory_.pass_begins);
}

template <class Item>
void Decoder::write(Span to, std::vector<Item> const& items) {
  if (to.bytes == 0 || items.empty()) return;
  auto const size = static_cast<std::int64_t>(items.size() * sizeof(Item));
  device_.write(locate(plan_, to).part(0, size), items.data());
}

void Decoder::set_rows(int slot, std::span<std::int32_t const> rows) {
  if (memory_.cache_rows.bytes == 0) return;
  auto const each = memory_.cache_rows.bytes / sizes().slots;
  auto const own = locate(plan_, memory_.cache_rows).part(slot * each, each);
  device_.write(own.part(0, static_cast<std::int64_t>(rows.size_bytes())), rows.data());
}

void Decoder::copy_state(int from, int to) {
  for (auto const& state : memory_.slot_states) {
    auto const all = locate(plan_, state);
    auto const each = state.bytes / sizes().slots;
    device_.copy(all.part(to * each, each), all.part(from * each, each));
  }
}

/// As for a row of data that has only ids.
void Decoder::feed_inputs(std::span<NewTokens const> texts) {
  for (std::size_t index = 0; index < memory_.inputs.size(); ++index) {
    auto const span = memory_.inputs[index];
    if (span.bytes == 0) continue;
    auto const& input = inputs_.all[index];
    Words words;
    for (auto const& text : texts) {
      for (std::int64_t i = 0; i < std::ssize(text.ids); ++i) {
        if (input.use == InputRole::ids) words.push_back(text.ids[i]);
        if (input.use == InputRole::attention_mask) words.push_back(input.to_word(1));
        if (input.use == InputRole::positions)
          words.push_back(input.to_word(static_cast<double>(text.position + i)));
      }
    }
    words.resize(span.bytes / sizeof(std::int32_t));
    write(span, words);
  }
}

std::vector<Drawn> Decoder::run(std::span<NewTokens const> texts) {
  std::vector<Place> places;
  Words lengths;
  Words asking;
  std::vector<Draw> draws;
  for (auto const& text : texts) {
    auto const count = static_cast<std::int32_t>(text.ids.size());
    for (std::int32_t i = 0; i < count; ++i) {
      auto const position = static_cast<std::int32_t>(text.position + i);
      places.push_back({text.slot, position, position, position, count - 1 - i});
    }
    lengths.resize(memory_.caches ? places.size() : sizes().length,
                   static_cast<std::int32_t>(text.text_length));
    if (!text.draw) continue;
    asking.push_back(static_cast<std::int32_t>(places.size()) - 1);
    draws.push_back(*text.draw);
  }
  feed_inputs(texts);
  write(memory_.places, places);
  write(memory_.lengths, lengths);
  write(memory_.asking, asking);
  write(memory_.draws, draws);

  Lengths there{std::ssize(places), std::ssize(draws), std::ssize(texts)};
  there.longer_documents.fill(there.documents);
  scheduler_.set_lengths({there}, {});
  running_ = texts;
  scheduler_.run(step_, memory_.pass_begins, static_cast<int>(plan_.instructions.size()));
  std::vector<Drawn> drawn(draws.size());
  auto const size = static_cast<std::int64_t>(drawn.size() * sizeof(Drawn));
  if (size > 0) device_.read(locate(plan_, memory_.drawn).part(0, size), drawn.data());
  return drawn;
}

}  // namespace keel
