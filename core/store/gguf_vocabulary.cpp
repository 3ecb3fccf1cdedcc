#include "store/gguf_vocabulary.hpp"

#include <fmt/core.h>

#include <algorithm>
#include <unordered_map>
#include <unordered_set>

#include "base/values.hpp"
#include "data/tokenizer/settings.hpp"
#include "data/unicode.hpp"

namespace keel {
namespace {

enum TokenType : std::int32_t {
  normal_token = 1,
  unknown_type = 2,
  control_token = 3,
  user_token = 4,
  unused_token = 5,
  byte_token = 6
};

constexpr auto spelled_space = "▁";

/// One of the rules that llama.cpp has built in. Those that it only approximates, such as `tekken`
/// and `gpt-4o`, are left out.
struct SplittingRule {
  char const* name;
  std::vector<std::string> patterns;
  bool whole_words_first = false;
};

std::vector<SplittingRule> splitting_rules() {
  auto const words = [](char const* letters, char const* digits, char const* marks) {
    return fmt::format(R"((?i:'s|'t|'re|'ve|'m|'ll|'d)|[^\r\n\p{{L}}\p{{N}}]?{}+|{}|)"
                       R"( ?[^\s\p{{L}}{}\p{{N}}]+[\r\n]*|\s*[\r\n]+|\s+(?!\S)|\s+)",
                       letters, digits, marks);
  };
  return {{"gpt-2", {"ByteLevel"}},
          {"smollm", {"Digits", "ByteLevel"}},
          {"llama-bpe", {words(R"(\p{L})", R"(\p{N}{1,3})", "")}, true},
          {"dbrx", {words(R"(\p{L})", R"(\p{N}{1,3})", "")}},
          {"qwen2", {words(R"(\p{L})", R"(\p{N})", "")}},
          {"qwen35", {words(R"([\p{L}\p{M}])", R"(\p{N})", R"(\p{M})")}}};
}

[[noreturn]] void refuse_stage(Value const& stages, char const* stage) {
  refuse_for_gguf(fmt::format("split text as this tokenizer does, whose {} is {:.400}", stage,
                              to_string(stages[stage])));
}

/// As SplittingRule::patterns has it; empty for a step that cuts nothing.
std::string pattern_of_step(Value const& step) {
  auto const& type = type_of(step);
  if (type == "ByteLevel" && !flag_of(step, "add_prefix_space", true))
    return flag_of(step, "use_regex", true) ? type : "";
  if (type == "Digits" && flag_of(step, "individual_digits", false)) return type;
  // The rules' patterns match all of any text, so keeping only their matches comes to the same.
  bool const keeps_matches =
      step["behavior"] == (flag_of(step, "invert", false) ? "Removed" : "Isolated");
  if (type == "Split" && keeps_matches) return unquoted_text(step["pattern"]["Regex"]);
  return to_string(step);
}

void add_byte_level(GgufKeys& keys, TokenizerDescription const& description, bool text_is_nfc) {
  auto const& stages = description.settings;
  for (auto const& step : stage_steps(stages["normalizer"], "normalizers")) {
    if (type_of(step) != "NFC") refuse_stage(stages, "normalizer");
    if (text_is_nfc) continue;
    throw InputError(
        "llama.cpp would not join a letter and a separate accent, as this tokenizer does. Add "
        "--nfc if it will get only text in Unicode's usual form, NFC, which is what keyboards "
        "write.");
  }
  std::vector<std::string> patterns;
  for (auto const& step : stage_steps(stages["pre_tokenizer"], "pretokenizers"))
    patterns.push_back(pattern_of_step(step));
  std::erase(patterns, "");
  // Without merges, it does not matter where words end.
  if (patterns.empty() && description.merges.empty()) patterns = {"ByteLevel"};
  auto const rules = splitting_rules();
  auto const rule = std::ranges::find_if(rules, [&](SplittingRule const& one) {
    return one.patterns == patterns &&
           one.whole_words_first == flag_of(stages["model"], "ignore_merges", false);
  });
  if (rule == rules.end()) refuse_stage(stages, "pre_tokenizer");

  std::vector<std::string> merges;
  for (auto const& merge : description.merges) {
    merges.push_back(fmt::format("{} {}", description.vocabulary.spelling(merge.left),
                                 description.vocabulary.spelling(merge.right)));
  }
  keys.add("tokenizer.ggml.model", "gpt2");
  keys.add("tokenizer.ggml.pre", rule->name);
  keys.add("tokenizer.ggml.merges", merges);
}

/// Whether a space goes before each stretch of text, as SentencePiece has it.
bool adds_space_prefix(Value const& stages) {
  bool prefixes = false;
  bool spells_spaces = false;
  for (auto const& step : stage_steps(stages["normalizer"], "normalizers")) {
    if (type_of(step) == "Prepend" && step["prepend"] == spelled_space && !prefixes) {
      prefixes = true;
    } else if (type_of(step) == "Replace" && step["pattern"]["String"] == " " &&
               step["content"] == spelled_space) {
      spells_spaces = true;
    } else {
      refuse_stage(stages, "normalizer");
    }
  }
  for (auto const& step : stage_steps(stages["pre_tokenizer"], "pretokenizers")) {
    if (spells_spaces && type_of(step) == "Split" && step["pattern"]["String"] == " " &&
        !flag_of(step, "invert", false))
      continue;  // no space is left to cut at
    if (type_of(step) != "Metaspace" || step["replacement"] != spelled_space ||
        flag_of(step, "split", true))
      refuse_stage(stages, "pre_tokenizer");
    if (step["prepend_scheme"] != "never" && flag_of(step, "add_prefix_space", true)) {
      refuse_for_gguf(
          "put spaces where this tokenizer's Metaspace does: it adds one after every special "
          "token, and before a text that has one");
    }
    spells_spaces = true;
  }
  if (!spells_spaces) refuse_stage(stages, "normalizer");
  return prefixes;
}

/// llama.cpp joins any two neighbours that spell a token, the best score first. A token can only
/// come from the two parts that its own letters end as, so the rank of that merge is its score.
std::vector<float> scores_like_merges(TokenizerDescription const& description,
                                      std::vector<std::int32_t> const& types) {
  auto const& vocabulary = description.vocabulary;
  auto const pair = [](Token left, Token right) {
    return (left + 1) * (2 * max_vocabulary) + right;
  };
  std::unordered_map<std::int64_t, std::size_t> ranks;
  for (std::size_t rank = 0; rank < description.merges.size(); ++rank)
    ranks[pair(description.merges[rank].left, description.merges[rank].right)] = rank;
  auto const none = description.merges.size();
  std::vector<float> scores(types.size(), -static_cast<float>(none));
  for (Token id = 0; id < std::ssize(types); ++id) {
    if (types[id] != normal_token) continue;
    auto const spelling = vocabulary.spelling(id);
    Tokens parts;
    for (std::size_t at = 0, start = 0; at < spelling.size(); start = at) {
      next_character(spelling, at);
      parts.push_back(vocabulary.find(spelling.substr(start, at - start)));
    }
    while (parts.size() > 1) {
      auto best = std::pair(none, parts.begin());
      for (auto left = parts.begin(); left + 1 != parts.end(); ++left) {
        if (auto const found = ranks.find(pair(left[0], left[1])); found != ranks.end())
          best = std::min(best, std::pair(found->second, left));
      }
      if (best.first == none) break;
      *best.second = description.merges[best.first].merged;
      parts.erase(best.second + 1);
      if (parts.size() == 1) scores[id] = -static_cast<float>(best.first);
    }
    if (parts.size() == 2)
      refuse_for_gguf(fmt::format("keep '{}' in two parts, as this tokenizer does", spelling));
  }
  return scores;
}

class TokenTable {
 public:
  TokenTable(TokenizerDescription const& description, std::int64_t rows)
      : description_(description), types_(rows, unused_token) {
    auto const& vocabulary = description.vocabulary;
    if (vocabulary.size() > rows) {
      throw InputError(fmt::format("the tokenizer has {} tokens, but the model has rows for {}.",
                                   vocabulary.size(), rows));
    }
    for (Token id = 0; id < rows; ++id) {
      auto const spelling = id < vocabulary.size() ? vocabulary.spelling(id) : "";
      spellings_.push_back(spelling.empty() ? fmt::format("[PAD{}]", id) : std::string(spelling));
      if (!spelling.empty()) types_[id] = normal_token;
    }
    for (auto const& token : items_of(description.settings["added_tokens"])) add(token);
    std::unordered_set<std::string_view> seen;
    for (auto const& spelling : spellings_) {
      if (spelling.size() > 1 && spelling.find('\0') != std::string::npos)
        refuse_for_gguf(
            fmt::format("read the token {}, which has a NUL", to_string(Value(spelling))));
      if (!seen.insert(spelling).second)
        refuse_for_gguf(fmt::format("tell the two tokens '{}' apart", spelling));
    }
  }

  void add_sentence_piece(GgufKeys& keys) {
    auto const& stages = description_.settings;
    auto const& model = stages["model"];
    if (!flag_of(model, "byte_fallback", false) || flag_of(model, "ignore_merges", false))
      refuse_for_gguf("split text as this tokenizer does, which is of neither bytes nor pieces");
    bool const prefixes = adds_space_prefix(stages);
    for (auto const& token : items_of(stages["added_tokens"])) check_piece(token, prefixes);
    for (int byte = 0; byte < 256; ++byte) {
      auto const id = description_.vocabulary.find(fmt::format("<0x{:02X}>", byte));
      if (id == no_token) refuse_for_gguf(fmt::format("do without a token <0x{:02X}>", byte));
      if (types_[id] == normal_token) types_[id] = byte_token;
    }
    auto const unknown = description_.vocabulary.find(unquoted_text(model["unk_token"]));
    if (!model["unk_token"].is_null() && unknown != no_token) {
      if (types_[unknown] == control_token) types_[unknown] = unknown_type;
      keys.add("tokenizer.ggml.unknown_token_id", unknown);
    }
    keys.add("tokenizer.ggml.model", "llama");
    keys.add("tokenizer.ggml.pre", "default");
    keys.add("tokenizer.ggml.add_space_prefix", prefixes);
    keys.add("tokenizer.ggml.scores", scores_like_merges(description_, types_));
  }

  void add_tokens(GgufKeys& keys) const {
    keys.add("tokenizer.ggml.tokens", spellings_);
    keys.add("tokenizer.ggml.token_type", types_);
  }

 private:
  void add(Value const& token) {
    auto const id = token_of(token["id"]);
    if (id >= std::ssize(types_)) return;  // as Gemma's for images: the model cannot take it
    spellings_[id] = token["content"].text();
    types_[id] = flag_of(token, "special", false) ? control_token : user_token;
    for (auto const* flag : {"lstrip", "rstrip", "single_word"}) {
      if (flag_of(token, flag, false))
        refuse_for_gguf(fmt::format("heed the \"{}\" of the token '{}'", flag, spellings_[id]));
    }
  }

  void check_piece(Value const& token, bool prefixes) {
    auto const id = token_of(token["id"]);
    if (id >= std::ssize(types_)) return;
    auto const& spelling = spellings_[id];
    bool const has_spelled_space = spelling.find(spelled_space) != std::string::npos;
    bool const has_space = has_spelled_space || spelling.find(' ') != std::string::npos;
    if (flag_of(token, "normalized", types_[id] == user_token) && (prefixes || has_space))
      refuse_for_gguf(fmt::format("look for '{}' in the normalised text", spelling));
    // Text has spaces where Gemma's runs of them are spelled, so they come of merges.
    if (has_spelled_space && types_[id] == user_token &&
        description_.vocabulary.find(spelling) == id)
      types_[id] = normal_token;
  }

  TokenizerDescription const& description_;
  std::vector<std::string> spellings_;
  std::vector<std::int32_t> types_;
};

}  // namespace

void refuse_for_gguf(std::string const& why) {
  throw InputError(fmt::format(
      "llama.cpp would not {}. A GGUF would answer differently from the trained model, so export a "
      "folder instead.",
      why));
}

void add_vocabulary(GgufKeys& keys, Tokenizer const& tokenizer, std::int64_t rows,
                    bool text_is_nfc) {
  auto description = parse_tokenizer_json(tokenizer.packed_files().at("tokenizer.json").unpacked(),
                                          "tokenizer.json");
  auto& stages = description.settings;
  for (auto const& [key, value] : tokenizer.settings().changes.entries())
    stages = stages.with(key, value);
  if (auto const type = model_type(stages["model"]); type != "BPE")
    refuse_for_gguf(fmt::format("split text as this {} tokenizer does", type));
  if (flag_of(tokenizer.settings().config, "split_special_tokens", false))
    refuse_for_gguf("heed the tokenizer's \"split_special_tokens\"");

  TokenTable table(description, rows);
  auto const steps = stage_steps(stages["pre_tokenizer"], "pretokenizers");
  if (!steps.empty() && type_of(steps.back()) == "ByteLevel") {
    add_byte_level(keys, description, text_is_nfc);
  } else {
    table.add_sentence_piece(keys);
  }
  table.add_tokens(keys);
}

}  // namespace keel
