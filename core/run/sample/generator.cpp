#include "run/sample/generator.hpp"

#include <algorithm>
#include <keel/random.hpp>
#include <list>
#include <numeric>

#include "comm/world.hpp"
#include "graph/example_lengths.hpp"
#include "run/engine/decoder.hpp"
#include "run/engine/engine.hpp"

namespace keel {
namespace {

/// Hands out the numbers [0, size): slots, or rows of the cache. The lowest go first.
class NumberPool {
 public:
  explicit NumberPool(std::int64_t size) : free_(size) {
    std::iota(free_.rbegin(), free_.rend(), 0);
  }
  std::int64_t left() const { return std::ssize(free_); }

  Words take(std::int64_t count) {
    Words taken(free_.rbegin(), free_.rbegin() + count);
    free_.resize(free_.size() - count);
    return taken;
  }
  void give_back(std::span<std::int32_t const> numbers) {
    free_.insert(free_.end(), numbers.rbegin(), numbers.rend());
  }

 private:
  Words free_;
};

/// A prompt and one of its completions so far, in a slot.
struct TextInSlot {
  std::size_t index = 0;  // of the completion
  int slot = 0;
  Tokens ids;
  Words own_rows;
  /// Those of all the prompt but its last token, which each sample runs for its own first draw.
  std::shared_ptr<Words const> shared_rows = {};
  /// The samples before this one that are yet to start from it. Till then it stays at the prompt.
  std::int64_t siblings = 0;
  std::int64_t first = 0;  // of the tokens that the model sees
  std::int64_t next = 0;   // the first that the slot has not seen

  bool is_ready_to_share() const { return siblings > 0 && next == std::ssize(*shared_rows); }
};

/// One rank's texts, which queue for slots.
class TextWriter {
 public:
  TextWriter(Engine& engine, Generation const& asked)
      : graph_(engine.graph()),
        decoder_(engine.decoder()),
        sizes_(decoder_.sizes()),
        asked_(asked),
        slots_(sizes_.slots),
        rows_(sizes_.cached_tokens),
        completions_(asked.prompts.size() * asked.samples) {}

  bool has_work() const { return started_ < completions_.size() || !texts_.empty(); }
  /// Whether it has given up on a text with no token to draw.
  bool has_failed() const { return has_failed_; }
  std::vector<Completion> take() && { return std::move(completions_); }

  void pass() {
    start_siblings();
    start_texts();
    std::vector<NewTokens> parts;
    std::vector<TextInSlot*> drawing;
    // The oldest go first, so that a long prompt takes only what the others leave.
    auto room = decoder_.memory().caches ? sizes_.tokens : sizes_.length;
    for (auto& text : texts_) {
      auto const size = std::ssize(text.ids);
      auto const count = std::min(size - (text.siblings > 0 ? 1 : 0) - text.next, room);
      if (count == 0) continue;
      parts.push_back({text.slot, std::span(text.ids).subspan(text.next, count),
                       text.next - text.first, size - text.first});
      text.next += count;
      room -= count;
      if (text.next < size) continue;
      parts.back().draw = draw_for(text);
      drawing.push_back(&text);
    }
    auto const drawn = decoder_.run(parts);
    has_failed_ = has_failed_ || std::ranges::count(drawn, Drawn{}.token, &Drawn::token) > 0;
    if (has_failed_) {
      started_ = completions_.size();
      return texts_.clear();
    }
    for (std::size_t i = 0; i < drawn.size(); ++i) append(*drawing[i], drawn[i]);
  }

 private:
  Prompt const& prompt_of(std::size_t index) const {
    return asked_.prompts[index / asked_.samples];
  }

  /// Whether what a slot holds of a text of one length still serves at another.
  bool stays_valid(std::int64_t length, std::int64_t later) const {
    auto const& memory = decoder_.memory();
    return memory.caches && std::max(length, later) <= sizes_.length &&
           (memory.lengths.bytes == 0 || treats_alike(graph_, length, later));
  }

  TextInSlot& start(std::size_t index, std::int64_t own_rows, std::shared_ptr<Words const> shared) {
    auto& text = texts_.emplace_back(TextInSlot{index, slots_.take(1)[0], prompt_of(index).ids,
                                                rows_.take(own_rows), std::move(shared)});
    text.first = text.next = std::max<std::int64_t>(std::ssize(text.ids) - sizes_.length, 0);
    auto rows = text.shared_rows ? *text.shared_rows : Words();
    rows.insert(rows.end(), text.own_rows.begin(), text.own_rows.end());
    decoder_.set_rows(text.slot, rows);
    return text;
  }

  void start_siblings() {
    for (auto& text : texts_) {
      while (text.is_ready_to_share() && slots_.left() > 0 && rows_.left() >= asked_.max_tokens) {
        auto& sibling = start(text.index - text.siblings--, asked_.max_tokens, text.shared_rows);
        sibling.next = text.next;
        decoder_.copy_state(text.slot, sibling.slot);
      }
    }
  }

  /// Takes only what no waiting sibling needs, so that those always get their turn.
  void start_texts() {
    std::int64_t waiting = 0;
    for (auto const& text : texts_) waiting += text.siblings;
    while (started_ < completions_.size() && slots_.left() > waiting) {
      auto const prompt = std::ssize(prompt_of(started_).ids);
      auto const longest = prompt - 1 + std::min(asked_.max_tokens, sizes_.length + 1);
      auto const needed = std::min(longest, sizes_.length);
      if (rows_.left() - waiting * asked_.max_tokens < needed) return;
      bool const shares = asked_.samples > 1 && sizes_.slots > 1 && stays_valid(prompt, longest) &&
                          longest + asked_.max_tokens <= sizes_.cached_tokens;
      if (!shares) {
        auto& text = start(started_++, needed, nullptr);
        if (asked_.cached != nullptr) skip_cached(text);
        continue;
      }
      started_ += asked_.samples;
      auto shared = std::make_shared<Words const>(rows_.take(prompt - 1));
      start(started_ - 1, asked_.max_tokens, std::move(shared)).siblings = asked_.samples - 1;
      waiting += asked_.samples - 1;
    }
  }

  void skip_cached(TextInSlot& text) const {
    auto const held = std::exchange(*asked_.cached, {});
    if (!stays_valid(std::ssize(held), std::ssize(text.ids))) return;
    auto const same = std::mismatch(held.begin(), held.end(), text.ids.begin(), text.ids.end() - 1);
    if (same.first == held.end() || decoder_.memory().can_go_back)
      text.next = same.first - held.begin();
  }

  Draw draw_for(TextInSlot const& text) const {
    auto const width = graph_.tensors[graph_.logits].type.shape.back();
    auto const vocabulary = asked_.vocabulary > 0 ? std::min(asked_.vocabulary, width) : width;
    auto const& sampling = asked_.sampling;
    bool const is_greedy = sampling.temperature == 0;
    std::uint64_t const sample = text.index % asked_.samples;
    auto const bits = RandomStream(asked_.seed, asked_.step, name_key("sample"))
                          .bits(sample << 32U | text.ids.size(), prompt_of(text.index).number);
    return {.point = static_cast<double>(bits >> 11U) * 0x1p-53,
            .inverse_temperature = static_cast<float>(1 / std::max(sampling.temperature, 1e-30)),
            .vocabulary = static_cast<Token>(vocabulary),
            .top_k = static_cast<Token>(is_greedy ? 1 : std::min(sampling.top_k, vocabulary)),
            .top_p = static_cast<float>(std::max(sampling.top_p, 1e-30))};
  }

  void append(TextInSlot& text, Drawn drawn) {
    auto& completion = completions_[text.index];
    completion.ids.push_back(drawn.token);
    completion.logprobs.push_back(drawn.logprob);
    completion.finished = std::ranges::count(asked_.stop_tokens, drawn.token) > 0;
    if (asked_.watch) asked_.watch(text.index, completion);
    if (completion.finished || std::ssize(completion.ids) == asked_.max_tokens) return end(text);
    text.ids.push_back(drawn.token);
    auto const size = std::ssize(text.ids);
    if (!stays_valid(size - 1, size))
      text.first = text.next = std::max<std::int64_t>(size - sizes_.length, 0);
  }

  void end(TextInSlot const& text) {
    if (asked_.cached != nullptr) *asked_.cached = text.ids;
    slots_.give_back({&text.slot, 1});
    rows_.give_back(text.own_rows);
    if (text.shared_rows.use_count() == 1) rows_.give_back(*text.shared_rows);
    texts_.remove_if([ended = &text](TextInSlot const& other) { return &other == ended; });
  }

  Graph const& graph_;
  Decoder& decoder_;
  Decoding sizes_;
  Generation const& asked_;
  NumberPool slots_;
  NumberPool rows_;
  std::vector<Completion> completions_;
  std::size_t started_ = 0;
  std::list<TextInSlot> texts_;  // the oldest first
  bool has_failed_ = false;
};

void check_prompts(Graph const& graph, Generation const& generation) {
  ModelInputs const inputs(graph);
  auto const& ids = inputs.all.at(inputs.find(InputRole::ids));
  for (auto const& prompt : generation.prompts) {
    if (prompt.ids.empty()) throw InputError("the prompt has no tokens.");
    for (Token const id : prompt.ids) {
      if (!ids.accepts(id)) throw InputError("a token of the prompt " + ids.objection(id) + ".");
    }
  }
  if (generation.cached != nullptr && generation.prompts.size() * generation.samples != 1)
    throw std::logic_error("only a single text can keep its cache");
}

}  // namespace

std::vector<Completion> generate(Engine& engine, Generation const& generation) {
  auto const& world = engine.world();
  world.together([&] { check_prompts(engine.graph(), generation); });
  engine.decoder().begin(generation.tf32);
  TextWriter writer(engine, generation);
  bool const in_step = engine.decoder().is_collective();
  auto const goes_on = [&] {
    if (!in_step) return writer.has_work();
    return std::ranges::max(world.all_gather(static_cast<int>(writer.has_work()))) > 0;
  };
  while (goes_on()) writer.pass();
  world.together([&] {
    if (writer.has_failed())
      throw std::runtime_error("the model's logits are not finite; its training may have diverged");
  });
  return std::move(writer).take();
}

}  // namespace keel
