#include "text_model.hpp"

#include <algorithm>
#include <iostream>
#include <limits>
#include <numeric>

#include "data/unicode.hpp"
#include "device/device.hpp"
#include "device/runtime.hpp"
#include "graph/decoding.hpp"
#include "graph/example_lengths.hpp"
#include "run/experiment/experiment_data.hpp"
#include "run/experiment/memory_check.hpp"
#include "run/experiment/model_source.hpp"
#include "run/messages.hpp"
#include "run/sample/text_ends.hpp"
#include "spec/json.hpp"
#include "store/adapter_config.hpp"

namespace keel {
namespace {

constexpr std::int64_t shortest_window = 32;
/// Few texts get as long as a generous --max-tokens allows, so the cache of a single one starts
/// with room for these.
constexpr std::int64_t first_new_tokens = 1024;
constexpr std::int64_t longest_text = std::numeric_limits<std::int32_t>::max();

/// The length that a published model takes, or that a run was trained on if that is more.
std::int64_t own_context(Experiment const& experiment) {
  if (stretches_to_any_length(experiment.example_graph())) return longest_text;
  auto const& model = experiment.model();
  auto const config = config_file(model, "config.json");
  std::int64_t longest = 0;
  for (auto const& length :
       {config["max_position_embeddings"], config["n_positions"], model.stored_length}) {
    if (!length.is_null()) longest = std::max(longest, length.integer());
  }
  return longest > 0 ? longest : 1024;
}

SpecDocument writing_spec(std::filesystem::path const& folder, WritingArguments const& arguments) {
  auto document = folder_spec(folder, 1, 1, arguments.plugins);
  auto const set = [&](char const* section, char const* key, std::string const& value) {
    auto& all = document.settings;
    all = all.with(section, all[section].with(key, value));
  };
  if (arguments.precision) set("train", "precision", *arguments.precision);
  if (auto const& base = arguments.base) {
    if (!is_adapter_folder(folder))
      throw InputError({arguments.folder}, "is no PEFT adapter, so it takes no --base.");
    std::error_code ignored;
    bool const is_here = std::filesystem::exists(*base, ignored);
    set("model", "base", is_here ? std::filesystem::absolute(*base).string() : *base);
  }
  return document;
}

std::int64_t weight_bytes(Program const& program) {
  std::int64_t bytes = 0;
  for (auto const& shard : program.state) bytes += shard.span.bytes;
  return bytes;
}

/// Prints a growing text, a whole character at a time.
class Printer {
 public:
  void update(std::string_view text) {
    auto const end = whole_characters(text);
    if (end <= printed_) return;
    std::cout << as_utf8(std::string(text.substr(printed_, end - printed_))) << std::flush;
    printed_ = end;
  }

 private:
  std::size_t printed_ = 0;
};

Tokens joined(std::span<Token const> first, Tokens const& second) {
  Tokens both(first.begin(), first.end());
  both.insert(both.end(), second.begin(), second.end());
  return both;
}

}  // namespace

std::vector<Argument> WritingArguments::with(std::vector<Argument> const& own) {
  std::vector<Argument> all = {
      {"DIR", &folder, "A run folder, a Hugging Face folder, an adapter or a Hub name", true},
      {"--system", &system, "The system prompt of a conversation", false, {}, "TEXT"},
      {"--max-tokens", &max_tokens, "Stop after this many tokens", false, {}, "N"},
      {"--temperature", &sampling.temperature, "0 always takes the likeliest", false, {}, "T"},
      {"--top-k", &sampling.top_k, "Draw among the K likeliest tokens; 0 for all", false, {}, "K"},
      {.name = "--top-p",
       .variable = &sampling.top_p,
       .help = "Of those, keep the fewest likeliest whose chances add up to P",
       .value_name = "P"},
      {"--seed", &seed, "The same seed gives the same text", false, {}, "N"},
      {.name = "--context",
       .variable = &context,
       .help = "Tokens that the model sees. Default: the model's own length",
       .value_name = "N"},
      {.name = "--precision",
       .variable = &precision,
       .help = "Of weights and cache. Default: fp32 if that fits, else bf16",
       .choices = {"fp32", "bf16", "fp16"}},
      step_option(step),
      {"--base", &base, "An adapter's base, if not the one that it names", false, {}, "DIR"},
      {"--plugin", &plugins, "A plugin that the model needs", false, {}, "FILE"}};
  all.insert(all.begin() + 1, own.begin(), own.end());
  return all;
}

void WritingArguments::check() const {
  if (!(sampling.temperature >= 0)) throw InputError("--temperature has to be 0 or more.");
  if (sampling.top_k < 0) throw InputError("--top-k has to be 0 or more.");
  if (!(sampling.top_p > 0 && sampling.top_p <= 1))
    throw InputError("--top-p has to be above 0, and at most 1.");
  if (max_tokens < 1) throw InputError("--max-tokens has to be 1 or more.");
  if (context && *context < 1) throw InputError("--context has to be 1 or more.");
}

TextModel::TextModel(WritingArguments const& arguments)
    : arguments_(arguments),
      chosen_(chosen_model(arguments.folder, arguments.step)),
      experiment_(writing_spec(chosen_.path, arguments)) {
  auto const& graph = experiment_.example_graph();
  if (!ModelInputs(graph).is_causal() || graph.logits < 0) {
    throw InputError({arguments.folder},
                     "does not hold a causal language model, so it cannot write text.");
  }
  if (auto const objection = text_objection(experiment_); !objection.empty())
    throw InputError({"--prompt"}, objection);
  context_ = std::min(arguments.context.value_or(own_context(experiment_)), longest_text);
  end_tokens_ = end_tokens(experiment_.model(), tokenizer());
  auto const obstacle =
      obstacle_to_caching(build_model(experiment_.model(), 1, std::min(context_, shortest_window),
                                      DType::f32, experiment_.catalog()));
  caches_ = obstacle.empty();
  if (!caches_)
    warn(World::self(), "each token runs the whole text again, since " + obstacle + ".");
}

ChatFormat const& TextModel::chat_format() {
  if (chat_format_) return *chat_format_;
  auto const data = read_json_if_any(experiment_.model().folder / checkpoint_files::spec)["data"];
  return chat_format_.emplace(tokenizer(), data["chat_format"], data["date"],
                              data["chat_template_kwargs"]);
}

EncodedPrompt TextModel::encode(PromptRow const& prompt) {
  if (prompt.conversation) chat_format();  // its faults are not the prompt's
  try {
    if (prompt.conversation) return {chat_format().prompt(*prompt.conversation, {}), true};
    auto const own = tokenizer().encode(prompt.text);
    auto ids = start_of_text(tokenizer(), own);
    if (auto const end = tokenizer().special("eos"); ids.empty())
      ids = end ? Tokens{*end} : tokenizer().encode("\n");
    return {ids, false, own.size()};
  } catch (InputError const& error) {
    throw InputError(prompt.where, error.what());
  }
}

/// Takes fewer slots until the plan fits, and then fewer bits if the choice is its own.
void TextModel::load(std::int64_t most_slots,
                     std::function<Decoding(std::int64_t slots)> const& sizes_for) {
  engine_.reset();
  cached_.clear();
  auto const room = usable_share * static_cast<double>(available_device_memory());
  auto spec = experiment_.spec();
  for (auto slots = caches_ ? most_slots : 1;;) {
    auto const sizes = sizes_for(slots);
    spec.data.seq_len = length_ = sizes.length;
    auto job = experiment_.job(spec, 1, this_target(), Purpose::decode);
    job.pack = false;
    job.decoding = sizes;
    auto program = compiler_.emplace(std::move(job)).program(0);
    bool const may_narrow = !arguments_.precision && spec.train.precision == DType::f32;
    // More slots only save time, so they get no more than half of what the weights leave.
    auto needed = program.arenas.device;
    if (slots > 1) needed += program.arenas.device - weight_bytes(program);
    if (static_cast<double>(needed) <= room || (slots == 1 && !may_narrow)) {
      experiment_.set_first_weights(
          engine_.emplace(*compiler_, std::move(program), World::self(), ""));
      return;
    }
    if (slots > 1) {
      slots /= 2;
      continue;
    }
    inform(World::self(), "the model runs in bf16, since it does not fit in fp32.");
    spec.train.precision = DType::bf16;
    slots = caches_ ? most_slots : 1;
  }
}

Generation TextModel::generation(std::int64_t max_tokens) const {
  return {.max_tokens = max_tokens,
          .sampling = arguments_.sampling,
          .stop_tokens = end_tokens_,
          .vocabulary = tokenizer().vocab_size(),
          .seed = static_cast<std::uint64_t>(arguments_.seed)};
}

std::string TextModel::answer_in(Tokens const& ids, bool is_chat, bool finished) {
  if (!finished) return tokenizer().decode(ids);
  return finished_text(ids, end_tokens_, is_chat ? &chat_format() : nullptr, tokenizer(),
                       SpecialTokens::shown);
}

/// For one text of `length` tokens, which may grow by `wanted`.
void TextModel::make_room(std::int64_t length, std::int64_t wanted) {
  if (length_ >= std::min(length, context_)) return;
  // Without a cache the whole length is computed, so it grows only as the text does. A conversation
  // that has outgrown its room will do so again.
  auto const more = !caches_      ? length / 2
                    : length_ > 0 ? std::max(first_new_tokens, length)
                                  : std::min(wanted, std::max(first_new_tokens, length));
  auto const room = std::min(context_, std::max(shortest_window, length + more));
  load(1, [&](std::int64_t /*slots*/) { return decoding_for(1, 1, room, 1); });
}

Answer TextModel::print(EncodedPrompt const& prompt) {
  auto const shown = std::span(prompt.ids).last(prompt.shown);
  auto const held_back = prompt.is_chat ? chat_format().end_of_turn().size() : 0;
  Printer printer;
  Tokens written;
  bool finished = false;
  auto const watch = [&](std::size_t /*index*/, Completion& completion) {
    written.push_back(completion.ids.back());
    finished = completion.finished =
        completion.finished || (prompt.is_chat && ends_turn(written, chat_format(), tokenizer()));
    if (finished) return;
    auto const text = tokenizer().decode(joined(shown, written));
    printer.update(
        std::string_view(text).substr(0, text.size() - std::min(text.size(), held_back)));
  };
  while (!finished && std::ssize(written) < arguments_.max_tokens) {
    auto const ids = joined(prompt.ids, written);
    auto const wanted = arguments_.max_tokens - std::ssize(written);
    make_room(std::ssize(ids), wanted);
    auto asked =
        generation(length_ < context_ ? std::min(wanted, length_ - std::ssize(ids) + 1) : wanted);
    asked.prompts = {{ids}};
    asked.watch = watch;
    asked.cached = &cached_;
    generate(engine_.value(), asked);
  }
  auto const text = answer_in(joined(shown, written), prompt.is_chat, finished);
  printer.update(text + "\n");
  return {as_utf8(text), std::ssize(written), finished};
}

void TextModel::prepare(std::vector<EncodedPrompt> const& prompts, std::int64_t samples,
                        std::int64_t batch) {
  std::vector<std::int64_t> lengths;
  lengths.reserve(prompts.size());
  for (auto const& prompt : prompts) lengths.push_back(std::min(std::ssize(prompt.ids), context_));
  std::ranges::sort(lengths, std::greater());
  auto const new_tokens = std::min(arguments_.max_tokens, context_);
  load(std::min(batch, std::ssize(prompts) * samples), [&](std::int64_t slots) {
    auto sizes = decoding_for(std::ssize(prompts), samples, lengths.front(), new_tokens, slots);
    sizes.length = std::min(std::max(sizes.length, shortest_window), context_);
    // One long prompt is no reason to give each slot room for such.
    auto const held = std::min(std::ssize(lengths), slots);
    auto const uneven =
        std::accumulate(lengths.begin(), lengths.begin() + held, slots * new_tokens);
    sizes.cached_tokens =
        std::clamp(std::min(sizes.cached_tokens, uneven), sizes.length, slots * sizes.length);
    return sizes;
  });
}

void TextModel::write(std::vector<EncodedPrompt> const& prompts, std::int64_t samples,
                      Watcher const& watch) {
  auto asked = generation(arguments_.max_tokens);
  asked.samples = samples;
  for (auto const& prompt : prompts)
    asked.prompts.push_back({prompt.ids, std::ssize(asked.prompts)});
  asked.watch = [&](std::size_t index, Completion& completion) {
    auto const& prompt = prompts[index / samples];
    auto& [ids, logprobs, finished] = completion;
    finished = finished || (prompt.is_chat && ends_turn(ids, chat_format(), tokenizer()));
    if (!finished && std::ssize(ids) < asked.max_tokens) return watch(index, std::nullopt);
    // Alone, a completion's first word might lose the space before it.
    auto const shown = std::span(prompt.ids).last(prompt.shown);
    auto const before = tokenizer().decode(shown);
    auto text = answer_in(joined(shown, ids), prompt.is_chat, finished);
    text = text.starts_with(before) ? text.substr(before.size())
                                    : answer_in(ids, prompt.is_chat, finished);
    watch(index, Answer{as_utf8(text), std::ssize(ids), finished});
  };
  generate(engine_.value(), asked);
}

}  // namespace keel
