#include <algorithm>
#include <iostream>
#include <limits>
#include <set>

#include "base/values.hpp"
#include "command.hpp"
#include "data/chat.hpp"
#include "data/unicode.hpp"
#include "graph/example_lengths.hpp"
#include "graph/key_value_cache.hpp"
#include "model_argument.hpp"
#include "run/experiment/experiment_data.hpp"
#include "run/experiment/model_source.hpp"
#include "run/messages.hpp"
#include "run/sample/predictor.hpp"
#include "run/sample/sampling.hpp"
#include "spec/json.hpp"

namespace keel {
namespace {

constexpr std::int64_t shortest_window = 32;
/// Few texts get as long as a generous --max-tokens allows, so the cache starts with room for
/// these.
constexpr std::int64_t first_new_tokens = 1024;

/// The length that a published model takes, or that a run was trained on if that is more.
std::int64_t own_context(Experiment const& experiment) {
  if (stretches_to_any_length(experiment.example_graph()))
    return std::numeric_limits<std::int32_t>::max();
  auto const& model = experiment.model();
  auto const config = config_file(model, "config.json");
  std::int64_t longest = 0;
  for (auto const& length :
       {config["max_position_embeddings"], config["n_positions"], model.stored_length}) {
    if (!length.is_null()) longest = std::max(longest, length.integer());
  }
  return longest > 0 ? longest : 1024;
}

std::set<Token> end_tokens(ModelSource const& model, Tokenizer const& tokenizer) {
  std::set<Token> ends;
  if (auto const eos = tokenizer.special("eos")) ends.insert(*eos);
  for (auto const& id : items_of(config_file(model, "generation_config.json")["eos_token_id"])) {
    ends.insert(static_cast<Token>(id.integer()));
  }
  return ends;
}

/// Prints a growing text, a whole character at a time.
class Printer {
 public:
  void update(std::string_view text) {
    auto fresh = text.substr(printed_, std::max(whole_characters(text), printed_) - printed_);
    printed_ += fresh.size();
    // A model of bytes can write anything.
    for (auto bad = find_invalid_utf8(fresh); bad != fresh.npos; bad = find_invalid_utf8(fresh)) {
      std::cout << fresh.substr(0, bad) << "\uFFFD";
      fresh.remove_prefix(bad + 1);
    }
    std::cout << fresh << std::flush;
  }

 private:
  std::size_t printed_ = 0;
};

class Sample : public ParallelCommand {
 public:
  std::vector<Argument> arguments() override {
    return {
        {"DIR", &folder_, "A run folder, a Hugging Face folder or a Hub name", true},
        {"--prompt", &prompt_, "The text to go on from", false, {}, "TEXT"},
        {"--chat", &chat_, "Put the prompt as a user's message, and print the answer"},
        {"--system", &system_, "With --chat: the system prompt", false, {}, "TEXT"},
        {"--max-tokens", &max_tokens_, "Stop after this many tokens", false, {}, "N"},
        {.name = "--temperature",
         .variable = &sampling_.temperature,
         .help = "0 always takes the likeliest token",
         .value_name = "T"},
        {.name = "--top-k",
         .variable = &sampling_.top_k,
         .help = "Draw among the K likeliest tokens; 0 for all",
         .value_name = "K"},
        {.name = "--top-p",
         .variable = &sampling_.top_p,
         .help = "Of those, keep the fewest likeliest whose chances add up to P",
         .value_name = "P"},
        {"--seed", &seed_, "The same seed gives the same text", false, {}, "N"},
        {.name = "--context",
         .variable = &context_,
         .help = "Tokens that the model sees. Default: the model's own length",
         .value_name = "N"},
        step_option(step_),
        {"--plugin", &plugins_, "A plugin that the model needs", false, {}, "FILE"},
    };
  }

  int run(World const& world) override {
    world.together([&] {
      if (world.rank() == 0) sample();
    });
    return 0;
  }

 private:
  void check_arguments() const {
    if (!(sampling_.temperature >= 0)) throw InputError("--temperature has to be 0 or more.");
    if (sampling_.top_k < 0) throw InputError("--top-k has to be 0 or more.");
    if (!(sampling_.top_p > 0 && sampling_.top_p <= 1))
      throw InputError("--top-p has to be above 0, and at most 1.");
    if (max_tokens_ < 1) throw InputError("--max-tokens has to be 1 or more.");
    if (context_ && *context_ < 1) throw InputError("--context has to be 1 or more.");
    if (system_ && !chat_) throw InputError("--system needs --chat.");
  }

  static Tokens plain_start(Tokenizer const& tokenizer, std::string const& prompt) {
    auto ids = start_of_text(tokenizer, tokenizer.encode(prompt));
    if (!ids.empty()) return ids;
    if (auto const end = tokenizer.special("eos")) return {*end};
    return tokenizer.encode("\n");
  }

  void sample() {
    check_arguments();
    sampling_.seed = seed_;
    auto const chosen = chosen_model(folder_, step_);
    Experiment const experiment(folder_spec(chosen.path, 1, 1, plugins_));
    auto const& graph = experiment.example_graph();
    if (!ModelInputs(graph).is_causal() || graph.logits < 0) {
      throw InputError({folder_},
                       "does not hold a causal language model, so it cannot write text.");
    }
    auto const& folder = experiment.model().folder;
    if (auto const objection = text_objection(experiment); !objection.empty()) {
      throw InputError({"--prompt"}, objection);
    }
    auto const& tokenizer = experiment.tokenizer();
    auto ends = end_tokens(experiment.model(), tokenizer);
    Tokens ids;
    std::string end_of_turn;
    if (chat_) {
      auto const data = read_json_if_any(folder / checkpoint_files::spec)["data"];
      ChatFormat const format(tokenizer, data["chat_format"], data["date"],
                              data["chat_template_kwargs"]);
      std::vector<Message> messages = {{"user", prompt_}};
      if (system_) messages.insert(messages.begin(), {"system", *system_});
      ids = format.prompt(messages);
      end_of_turn = format.end_of_turn();
      for (Token const id : format.turn_ends()) ends.insert(id);
    } else {
      ids = plain_start(tokenizer, prompt_);
    }
    if (ids.empty()) throw InputError("the prompt has no tokens.");
    generate(experiment, std::move(ids), ends, end_of_turn);
  }

  void generate(Experiment const& experiment, Tokens ids, std::set<Token> const& ends,
                std::string const& end_of_turn) const {
    auto const& tokenizer = experiment.tokenizer();
    auto const context = context_.value_or(own_context(experiment));
    auto const hidden = ids.size() - (chat_ ? 0 : tokenizer.encode(prompt_).size());
    auto const obstacle =
        obstacle_to_caching(build_model(experiment.model(), 1, std::min(context, shortest_window),
                                        DType::f32, experiment.catalog()));
    if (!obstacle.empty())
      warn(World::self(), "each token runs the whole text again, since " + obstacle + ".");
    std::optional<Predictor> predictor;
    Printer printer;
    std::string text;
    for (std::int64_t index = 0; index < max_tokens_; ++index) {
      auto const seen = std::span(ids).last(std::min(std::ssize(ids), context));
      if (!predictor || predictor->length() < std::ssize(seen)) {
        auto const length = std::ssize(seen);
        // Without a cache the whole length is computed, so it grows only as the text does.
        auto const wanted = obstacle.empty() ? length + std::min(max_tokens_ - index,
                                                                 std::max(first_new_tokens, length))
                                             : std::max(shortest_window, length * 3 / 2);
        predictor.emplace(experiment, std::min(context, wanted));
      }
      auto logits = predictor->next(seen);
      logits.resize(std::min(std::ssize(logits), tokenizer.vocab_size()));
      Token const token = draw_token(logits, sampling_, index);
      bool const ended = ends.contains(token);
      if (!ended) ids.push_back(token);
      text = tokenizer.decode(std::span(ids).subspan(hidden));
      if (ended || (!end_of_turn.empty() && text.ends_with(end_of_turn))) break;
      // A tokenizer may spell the end of a turn in several tokens; hold back what could be them.
      printer.update(std::string_view(text).substr(
          0, text.size() - std::min(text.size(), end_of_turn.size())));
    }
    if (text.ends_with(end_of_turn)) text.resize(text.size() - end_of_turn.size());
    printer.update(text + "\n");
  }

  std::string folder_;
  std::string step_;
  std::string prompt_;
  bool chat_ = false;
  std::optional<std::string> system_;
  std::int64_t max_tokens_ = 200;
  Sampling sampling_{.temperature = 0.8, .top_k = 40};
  std::int64_t seed_ = 0;
  std::optional<std::int64_t> context_;
  std::vector<std::string> plugins_;
};

Registration<Sample> const sample_command{"sample", "Write text with a trained or published model"};

}  // namespace
}  // namespace keel
