#include "spec/yaml.hpp"

#include <fmt/core.h>
#include <yaml-cpp/eventhandler.h>
#include <yaml-cpp/exceptions.h>
#include <yaml-cpp/parser.h>

#include <algorithm>
#include <map>
#include <sstream>

#include "base/number.hpp"
#include "base/text_file.hpp"
#include "base/units.hpp"
#include "base/values.hpp"

namespace keel {
namespace {

constexpr std::int64_t most_yaml_bytes = 1 << 20;
constexpr int most_yaml_levels = 64;
constexpr std::int64_t most_values = 200'000;
constexpr std::int64_t most_expanded_bytes = 16 << 20;

/// What an unquoted scalar means: YAML 1.2's rules, with 1.1's `_` between digits.
Value plain_scalar(std::string const& text) {
  if (text == "true" || text == "True" || text == "TRUE") return true;
  if (text == "false" || text == "False" || text == "FALSE") return false;
  auto const number = parse_number(text);
  return number.is_null() ? Value(text) : number;
}

/// A value, and what it amounts to once its aliases are expanded.
struct Tree {
  Value value;
  std::int64_t values = 1;
  std::int64_t bytes = 0;
  int levels = 0;
};

/// Builds from the parser's events, which, unlike its nodes, show duplicate keys and aliases.
class YamlBuilder : public YAML::EventHandler {
 public:
  explicit YamlBuilder(std::string name) : name_(std::move(name)) {}

  Value const& root() const { return root_; }
  Position position(YAML::Mark const& mark) const {
    return {name_, mark.line + 1, mark.column + 1};
  }

  void OnDocumentStart(YAML::Mark const& /*mark*/) override {}
  void OnDocumentEnd() override {}

  void OnNull(YAML::Mark const& mark, YAML::anchor_t anchor) override {
    // An empty value has the mark of whatever follows it.
    bool const has_key = !open_.empty() && !open_.back().key.is_null();
    add({Value().at(has_key ? open_.back().key.position() : position(mark))}, anchor);
  }

  void OnScalar(YAML::Mark const& mark, std::string const& tag, YAML::anchor_t anchor,
                std::string const& text) override {
    check_tag(mark, tag);
    bool const is_text = tag == "!" || tag.ends_with(":str") || expects_key();
    add({(is_text ? Value(text) : plain_scalar(text)).at(position(mark)), 1, std::ssize(text)},
        anchor);
  }

  void OnAlias(YAML::Mark const& mark, YAML::anchor_t anchor) override {
    auto const found = anchors_.find(anchor);
    if (found == anchors_.end()) {
      throw InputError(position(mark), "this alias stands inside the value that it names.");
    }
    add(found->second, YAML::NullAnchor);
  }

  void OnSequenceStart(YAML::Mark const& mark, std::string const& tag, YAML::anchor_t anchor,
                       YAML::EmitterStyle::value /*style*/) override {
    open(mark, tag, anchor, false);
  }

  void OnMapStart(YAML::Mark const& mark, std::string const& tag, YAML::anchor_t anchor,
                  YAML::EmitterStyle::value /*style*/) override {
    open(mark, tag, anchor, true);
  }

  void OnSequenceEnd() override { close(); }
  void OnMapEnd() override { close(); }

 private:
  struct Open {
    Tree tree;
    YAML::anchor_t anchor = YAML::NullAnchor;
    bool is_map = false;
    Value key = {};  // read, and waiting for its value
    Value::List items = {};
    Value::Map entries = {};
    std::map<std::string, int> key_lines = {};
    Value::List merged = {};
  };

  bool expects_key() const {
    return !open_.empty() && open_.back().is_map && open_.back().key.is_null();
  }

  void check_tag(YAML::Mark const& mark, std::string const& tag) const {
    if (tag.empty() || tag == "?" || tag == "!") return;
    for (auto const* type : {"str", "int", "float", "bool", "seq", "map"}) {
      if (tag == std::string("tag:yaml.org,2002:") + type) return;
    }
    throw InputError(position(mark),
                     fmt::format("the YAML tag {} is not supported.", describe(tag)));
  }

  static void check_levels(std::int64_t levels, Position const& where) {
    if (levels <= most_yaml_levels) return;
    throw InputError(
        where, fmt::format("values nest deeper than the limit of {} levels.", most_yaml_levels));
  }

  void open(YAML::Mark const& mark, std::string const& tag, YAML::anchor_t anchor, bool is_map) {
    check_tag(mark, tag);
    open_.push_back({{Value().at(position(mark)), 1, 0, 1}, anchor, is_map});
    check_levels(std::ssize(open_), position(mark));
  }

  void close() {
    auto done = std::move(open_.back());
    open_.pop_back();
    for (auto const& source : done.merged) {
      if (source.kind() != Value::Kind::map) {
        throw InputError(source.position(),
                         fmt::format("<< merges maps, not {}.", describe(source)));
      }
      for (auto const& entry : source.entries()) {
        if (done.key_lines.emplace(entry.first, 0).second) done.entries.push_back(entry);
      }
    }
    auto const value =
        done.is_map ? Value::map(std::move(done.entries)) : Value::list(std::move(done.items));
    done.tree.value = value.at(done.tree.value.position());
    add(done.tree, done.anchor);
  }

  void add(Tree const& tree, YAML::anchor_t anchor) {
    if (anchor != YAML::NullAnchor) anchors_[anchor] = tree;
    if (open_.empty()) {
      root_ = tree.value;
      return;
    }
    auto& parent = open_.back();
    parent.tree.values += tree.values;
    parent.tree.bytes += tree.bytes;
    parent.tree.levels = std::max(parent.tree.levels, tree.levels + 1);
    auto const& where = parent.tree.value.position();
    check_levels(parent.tree.levels, where);
    if (parent.tree.values > most_values || parent.tree.bytes > most_expanded_bytes) {
      throw InputError(
          where,
          fmt::format("with its aliases expanded, this is beyond the limit of {} values or {}.",
                      most_values, format_bytes(most_expanded_bytes)));
    }
    if (!parent.is_map) {
      parent.items.push_back(tree.value);
    } else if (expects_key()) {
      add_key(parent, tree.value);
    } else {
      add_entry(parent, tree.value);
    }
  }

  static void add_key(Open& map, Value const& key) {
    if (key.kind() != Value::Kind::text) {
      throw InputError(key.position(), fmt::format("a key must be a name, not {}.", describe(key)));
    }
    auto const [first, fresh] = map.key_lines.emplace(key.text(), key.position().line);
    if (!fresh && key != "<<") {
      throw InputError(key.position(),
                       fmt::format("duplicate key {}: line {} has it too. Keep one of them.",
                                   describe(key), first->second));
    }
    map.key = key;
  }

  static void add_entry(Open& map, Value const& value) {
    auto const key = std::exchange(map.key, {});
    if (key != "<<") {
      map.entries.emplace_back(key.text(), value.at(value.position(), key.position()));
    } else if (value.kind() == Value::Kind::list) {
      map.merged.insert(map.merged.end(), value.items().begin(), value.items().end());
    } else {
      map.merged.push_back(value);
    }
  }

  std::string name_;
  Value root_;
  std::vector<Open> open_;
  std::map<YAML::anchor_t, Tree> anchors_;
};

/// yaml-cpp's own words do not name the commonest slips.
std::string advice_for(std::string_view text, YAML::Exception const& error) {
  if (error.msg == YAML::ErrorMsg::EOF_IN_SCALAR) return " A quote above is never closed.";
  for (int line = 0; line < error.mark.line; ++line) {
    text.remove_prefix(std::min(text.find('\n'), text.size() - 1) + 1);
  }
  if (text.substr(0, text.find_first_not_of(" \t")).find('\t') != std::string_view::npos) {
    return " Indent with spaces, not tabs.";
  }
  if (text.starts_with("```")) return " Remove the Markdown fences.";
  // From 0.8 on, the anchor's name follows the message.
  if (error.msg.starts_with(YAML::ErrorMsg::UNKNOWN_ANCHOR) ||
      error.msg == YAML::ErrorMsg::ALIAS_NOT_FOUND) {
    return " Put a pattern that starts with * in quotes.";
  }
  return "";
}

/// Keeps yaml-cpp from the inputs that it misreads without a word.
std::string prepare(std::string_view text, std::string const& name) {
  std::string prepared;
  int line = 1;
  for (std::size_t i = 0; i < text.size(); ++i) {
    if (text.substr(i).starts_with("\r\n")) continue;
    char const c = text[i] == '\r' ? '\n' : text[i];
    if (static_cast<unsigned char>(c) < 0x20 && c != '\n' && c != '\t') {
      throw InputError(
          {name, line},
          fmt::format("not a YAML file: it has the control byte {:#04x}.", static_cast<int>(c)));
    }
    // Text copied from a web page has these, and they would become part of a key.
    if (text.substr(i).starts_with("\u00a0") &&
        (prepared.ends_with(':') || prepared.find_last_not_of(' ') == prepared.rfind('\n'))) {
      throw InputError({name, line}, "this line has a no-break space. Type a plain space there.");
    }
    line += c == '\n' ? 1 : 0;
    prepared += c;
  }
  // It notices an unclosed quote only if the file ends inside a line.
  return prepared + (prepared.ends_with('\n') ? "#" : "");
}

}  // namespace

Value parse_yaml(std::string_view text, std::string const& name) {
  if (std::ssize(text) > most_yaml_bytes) {
    throw InputError({name}, fmt::format("the file is larger than the limit of {}.",
                                         format_bytes(most_yaml_bytes)));
  }
  bool const utf16 = text.starts_with("\xff\xfe") || text.starts_with("\xfe\xff");
  std::istringstream stream(utf16 ? std::string(text) : prepare(text, name));
  YamlBuilder builder(name);
  try {
    YAML::Parser parser(stream);
    parser.HandleNextDocument(builder);
    YamlBuilder rest(name);
    if (parser.HandleNextDocument(rest) && (!rest.root().is_null() || parser)) {
      throw InputError(rest.root().position(),
                       "a second YAML document starts here. Keep one, or check the indentation.");
    }
  } catch (YAML::Exception const& error) {
    throw InputError(builder.position(error.mark),
                     fmt::format("not valid YAML: {}.{}", error.msg, advice_for(text, error)));
  }
  return builder.root().is_null() ? Value().at({name}) : builder.root();
}

Value read_yaml(std::filesystem::path const& file) {
  return parse_yaml(read_text_file(file, most_yaml_bytes), file.string());
}

}  // namespace keel
