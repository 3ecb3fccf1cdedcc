#include "data/tokenizer/description.hpp"

#include <fmt/core.h>

#include "data/files/json_values.hpp"

namespace keel {
namespace {

using Kind = Value::Kind;

constexpr std::int64_t max_settings = 1'000'000;

bool is_token_id(std::int64_t id) { return id >= 0 && id < max_vocabulary; }

class Reader : public JsonVisitor {
 public:
  explicit Reader(std::string const& origin) : where_{origin} {}

  void item(JsonPath path, JsonItem const& item) override {
    if (inside(path, "vocab")) return add_word(path, item);
    if (inside(path, "merges")) return add_merge(path, item);
    if (++settings_ > max_settings) fail(fmt::format("has more than {} settings.", max_settings));
    rest_.item(path, item);
  }

  void close(JsonPath path) override {
    if (inside(path, "merges") && halves_ != 2 * (path[2].index + 1)) fail_merge(path);
    if (inside(path, "vocab") && std::ssize(result_.scores) != path[2].index + 1) {
      fail_score(path[2].index);
    }
    if (!inside(path, "vocab") && !inside(path, "merges")) rest_.end();
  }

  /// Merges may come before the vocabulary, so they are looked up last.
  TokenizerDescription finish() && {
    std::string_view const letters = merge_letters_;
    result_.merges.reserve(merge_ends_.size() / 2);
    for (std::size_t i = 0, start = 0; i + 1 < merge_ends_.size(); i += 2) {
      std::size_t const middle = merge_ends_[i];
      std::size_t const end = merge_ends_[i + 1];
      auto const id = [&](std::size_t from, std::size_t to) {
        auto const spelling = letters.substr(from, to - from);
        Token const found = result_.vocabulary.find(spelling);
        if (found == no_token) {
          fail(
              fmt::format("merge {} needs '{}', which is not in the vocabulary.", i / 2, spelling));
        }
        return found;
      };
      result_.merges.push_back({id(start, middle), id(middle, end), id(start, end)});
      start = end;
    }
    result_.settings = rest_.value();
    return std::move(result_);
  }

 private:
  static bool inside(JsonPath path, std::string_view table) {
    return path.size() > 2 && path[1].key == table && path[0].key == "model";
  }

  [[noreturn]] void fail(std::string const& message) const { throw InputError(where_, message); }
  [[noreturn]] void fail_merge(JsonPath path) const {
    fail(fmt::format("merge {} is not a pair of tokens.", path[2].index));
  }

  [[noreturn]] void fail_score(std::int64_t id) const {
    fail(fmt::format("entry {} of the vocabulary is not [token, score].", id));
  }

  void add_word(JsonPath path, JsonItem const& item) {
    if (path[2].in_list) return add_scored_word(path, item);
    auto const& spelling = path[2].key;
    if (item.kind != Kind::integer || !is_token_id(item.integer)) {
      fail(fmt::format("the id of '{}' is not between 0 and {}.", spelling, max_vocabulary - 1));
    }
    if (!result_.vocabulary.add(spelling, static_cast<Token>(item.integer))) {
      fail(fmt::format("'{}' or its id {} is in the vocabulary twice.", spelling, item.integer));
    }
  }

  /// A Unigram model lists ["spelling", score] in the order of their ids.
  void add_scored_word(JsonPath path, JsonItem const& item) {
    auto const id = path[2].index;
    if (path.size() == 3 && item.kind == Kind::list && is_token_id(id)) return;
    auto const part = path.size() == 4 ? path[3].index : -1;
    if (part == 0 && item.kind == Kind::text) {
      if (result_.vocabulary.add(item.text, static_cast<Token>(id))) return;
      fail(fmt::format("'{}' is in the vocabulary twice.", item.text));
    }
    if (part != 1 || (item.kind != Kind::number && item.kind != Kind::integer)) fail_score(id);
    result_.scores.push_back(item.number);
  }

  /// Either "a b" or ["a", "b"].
  void add_merge(JsonPath path, JsonItem const& item) {
    if (path.size() == 3 && item.kind == Kind::list) return;
    if (item.kind != Kind::text) fail_merge(path);
    if (path.size() > 3) return add_half(item.text);
    auto const space = item.text.find(' ');
    if (space == std::string_view::npos) fail_merge(path);
    add_half(item.text.substr(0, space));
    add_half(item.text.substr(space + 1));
  }

  void add_half(std::string_view spelling) {
    merge_letters_ += spelling;
    merge_ends_.push_back(merge_letters_.size());
    ++halves_;
  }

  Position where_;
  TokenizerDescription result_;
  ValueBuilder rest_{where_, ValueBuilder::Of::settings};  // all but the large tables
  std::int64_t settings_ = 0;
  std::string merge_letters_;
  std::vector<std::uint32_t> merge_ends_;
  std::int64_t halves_ = 0;
};

}  // namespace

TokenizerDescription parse_tokenizer_json(std::string_view text, std::string const& origin) {
  Reader reader(origin);
  walk_json(text, {origin}, reader);
  auto description = std::move(reader).finish();
  if (description.settings.kind() != Kind::map || description.settings["model"].is_null()) {
    throw InputError({origin}, "has no \"model\", so it is not a tokenizer.json.");
  }
  return description;
}

std::vector<Value> stage_steps(Value const& stage, std::string const& list) {
  if (stage.is_null()) return {};
  if (type_of(stage) != "Sequence") return {stage};
  std::vector<Value> steps;
  for (auto const& item : field_of(stage, list).items()) {
    for (auto& step : stage_steps(item, list)) steps.push_back(std::move(step));
  }
  return steps;
}

std::string model_type(Value const& model) {
  if (!model["type"].is_null()) return model["type"].text();
  if (!model["merges"].is_null()) return "BPE";
  if (!model["max_input_chars_per_word"].is_null()) return "WordPiece";
  return field_of(model, "vocab").kind() == Kind::list ? "Unigram" : "WordLevel";
}

std::string const& type_of(Value const& step) { return field_of(step, "type").text(); }

Value const& field_of(Value const& step, std::string const& key) {
  if (step.kind() != Kind::map || step[key].is_null()) {
    throw InputError(step.position(),
                     fmt::format("\"{}\" is missing from {:.80}.", key, to_string(step)));
  }
  return step[key];
}

bool flag_of(Value const& step, std::string const& key, bool fallback) {
  return step[key].is_null() ? fallback : step[key].boolean();
}

Token token_of(Value const& id) {
  if (!is_token_id(id.integer())) {
    throw InputError(id.position(), fmt::format("the id {} is not between 0 and {}.", id.integer(),
                                                max_vocabulary - 1));
  }
  return static_cast<Token>(id.integer());
}

void refuse_step(Value const& step, std::string const& what, std::string const& supported) {
  throw InputError(step.position(),
                   fmt::format("{} is not supported; Keel has {}. Tokenize the data with another "
                               "tool, and train on the ids.",
                               what, supported));
}

}  // namespace keel
