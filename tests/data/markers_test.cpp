#include <doctest/doctest.h>
#include <fmt/core.h>

#include <random>

#include "base/values.hpp"
#include "data/files/row_writer.hpp"
#include "packers.hpp"
#include "row_setup.hpp"

namespace keel::test {
namespace {

/// Rows of every form, in which each text that a model should see is a marker of its own.
class MarkedRows {
 public:
  explicit MarkedRows(unsigned seed) : random_(seed) {}

  Value next() {
    markers.clear();
    auto row = form(static_cast<int>(random_() % 6));
    for (auto const* name : {"system", "input", "text", "text_pair", "prompt", "chosen", "rejected",
                             "reasoning", "context", "label", "image"}) {
      if (row[name].is_null() && one_in(40)) row = row.with(name, marker());
    }
    if (one_in(8)) row = row.with("tools", Value::list({tool()}));
    if (one_in(30)) row = row.with("documents", Value::list({Value::map({{"text", marker()}})}));
    if (one_in(30)) row = row.with("chat_template_kwargs", Value::map({{"persona", marker()}}));
    return row.with("id", "not a marker");
  }

  std::vector<std::string> markers;  // of the last row

 private:
  bool one_in(unsigned chances) { return random_() % chances == 0; }
  std::string marker() { return markers.emplace_back(fmt::format("_{}_", ++count_)); }

  Value tool() {
    auto const parameter = Value::map({{"type", "string"}, {"description", marker()}});
    auto const parameters = Value::map({{"properties", Value::map({{marker(), parameter}})}});
    return Value::map({{"function", Value::map({{"name", marker()},
                                                {"description", marker()},
                                                {"parameters", parameters}})}});
  }

  Value call() {
    auto const arguments = Value::map({{marker(), Value::list({marker()})}});
    return Value::map(
        {{"name", marker()}, {"arguments", one_in(2) ? to_string(arguments) : arguments}});
  }

  Value content() {
    if (one_in(12)) return "<think>" + marker() + "</think>" + marker();
    if (!one_in(6)) return marker();
    Value::List parts;
    for (auto const* type : {"text", one_in(8) ? "thinking" : one_in(8) ? "image" : "text"}) {
      parts.push_back(Value::map({{"type", type}, {type, marker()}}));
    }
    return Value::list(parts);
  }

  Value message(char const* role) {
    auto turn = Value::map({{"role", role}, {"content", content()}});
    if (one_in(40)) turn = turn.with("name", marker());
    if (role != std::string_view("assistant")) return turn;
    for (auto const* name : {"reasoning_content", "thinking", "reasoning", "refusal"}) {
      if (one_in(20)) turn = turn.with(name, marker());
    }
    if (!one_in(6)) return turn;
    Value::List calls(1 + random_() % 2);
    for (auto& each : calls) each = Value::map({{"function", call()}});
    return turn.with("tool_calls", Value::list(calls));
  }

  Value::List opening() {
    Value::List turns;
    if (one_in(4)) turns.push_back(message(one_in(4) ? "developer" : "system"));
    turns.push_back(message("user"));
    if (one_in(2)) return turns;
    turns.push_back(message("assistant"));
    turns.push_back(message(one_in(3) ? "tool" : "user"));
    return turns;
  }

  Value sharegpt() {
    Value::List turns;
    auto const add = [&](char const* from, std::string const& value) {
      turns.push_back(Value::map({{"from", from}, {"value", value}}));
    };
    if (one_in(4)) add("system", marker());
    add("human", marker());
    if (one_in(3)) {
      add("function_call", to_string(call()));
      add("observation", marker());
    }
    add("gpt", marker());
    return Value::map({{"conversations", Value::list(turns)}});
  }

  Value form(int number) {
    if (number == 0) return Value::map({{"prompt", marker()}, {"completion", marker()}});
    if (number == 1) return sharegpt();
    if (number == 2) {
      auto const history = Value::list({Value::list({marker(), marker()})});
      return Value::map({{"history", history},
                         {"instruction", marker()},
                         {"input", marker()},
                         {"output", marker()}});
    }
    auto turns = opening();
    auto const answer = message("assistant");
    if (number == 3)
      return Value::map({{"prompt", Value::list(turns)}, {"completion", Value::list({answer})}});
    turns.push_back(answer);
    return Value::map({{"messages", Value::list(turns)}});
  }

  std::mt19937 random_;
  int count_ = 0;
};

/// Shows all that it knows, but reasoning only in the last answer.
std::string thinking_template() {
  return template_with(
      "{% if loop.last and m.reasoning_content %}<think>{{ m.reasoning_content }}</think>{% endif "
      "%}"
      "{% if m.content is string %}{{ m.content if loop.last else m.content.split('</think>')[-1] "
      "}}"
      "{% endif %}{% for c in m.tool_calls %}{{ c.function | tojson }}{% endfor %}",
      "{{ tools | tojson if tools }}{{ documents | tojson if documents }}{{ persona }}");
}

std::string as_file(Value const& row, std::string const& name) {
  if (name == "d.json") return "[\n" + to_string(row) + "\n]";
  if (name == "d.jsonl.gz") return gzipped(to_string(row));
  if (name == "d.csv.zst") return zstd_packed(as_file(row, "d.csv"));
  RowWriter writer(name);
  std::vector<std::string> columns;
  for (auto const& entry : row.entries()) columns.push_back(entry.first);
  auto const header = writer.header(columns);
  return header + writer.line(row);
}

}  // namespace

TEST_SUITE("data.markers") {
  TEST_CASE("a marker in any field is in the ids, or its row is refused, in every format alike") {
    std::pair<std::string, Value> const layouts[] = {{"none", "chatml"},
                                                     {"none", "llama3"},
                                                     {seed_file("chat.jinja"), {}},
                                                     {seed_file("tools.jinja"), {}},
                                                     {thinking_template(), {}}};
    MarkedRows rows(1);
    for (auto const& [source, format] : layouts) {
      RowSetup setup(source);
      setup.data.chat_format = format;
      auto const read = [&](Value const& row, std::string const& name) -> std::string {
        try {
          return setup.learnt(as_file(row, name), name);
        } catch (InputError const&) {
          return {};
        }
      };
      int taken = 0;
      constexpr int tries = 150;
      for (int i = 0; i < tries; ++i) {
        auto const row = rows.next();
        auto const text = read(row, "d.jsonl");
        INFO(to_string(row), " as ", text);
        for (auto const* name : {"d.json", "d.csv", "d.tsv", "d.jsonl.gz", "d.csv.zst"}) {
          REQUIRE_MESSAGE(read(row, name) == text, name);
        }
        if (text.empty()) continue;
        ++taken;
        auto const ids = replaced(replaced(text, "«", ""), "»", "");
        for (auto const& marker : rows.markers)
          REQUIRE_MESSAGE(ids.find(marker) != ids.npos, marker);
      }
      CHECK(taken > tries / 4);
      CHECK(taken < tries);
    }
  }
}

}  // namespace keel::test
