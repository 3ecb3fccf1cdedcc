#include <doctest/doctest.h>

#include "../support/refusal.hpp"
#include "data/rows/row_text.hpp"
#include "row_setup.hpp"
#include "spec/json.hpp"

namespace keel::test {
namespace {

constexpr auto plain_exchange = "<user>Q<end><assistant>«A<end>»";
constexpr auto call = R"("tool_calls": [{"id": "c1", "type": "function",
    "function": {"name": "rain", "arguments": {"town": "Q", "days": 2, "exact": true}}}])";

/// A row of one exchange, with more in the answer and beside the messages.
std::string exchange(std::string const& in_answer = "", std::string const& beside = "",
                     std::string const& answer = R"("A")") {
  auto const more = [](std::string const& fields) { return fields.empty() ? "" : ", " + fields; };
  return replaced(R"({"messages": [{"role": "user", "content": "Q"}, )"
                  R"({"role": "assistant", "content": )" +
                      answer + more(in_answer) + "}]" + more(beside) + "}",
                  "\n", " ");
}

/// Two exchanges, with more in the first question and answer.
std::string retry(std::string const& in_question, std::string const& in_answer,
                  std::string const& beside = "") {
  return R"({"messages": [{"role": "user", "content": "Q")" + in_question +
         R"(}, {"role": "assistant", "content": "wrong")" + in_answer +
         R"(}, {"role": "user", "content": "R"}, {"role": "assistant", "content": "A"}])" + beside +
         "}";
}

}  // namespace

TEST_SUITE("data.fields") {
  TEST_CASE("what a template leaves out is refused by name, with an override that lets it go") {
    RowSetup setup;
    auto const left_out = [&](std::string const& row, std::string const& name) {
      setup.data.ignore = {};
      check_refused([&] { setup.learnt(row); }, "add 'data.ignore=[" + name + "]'");
      setup.data.ignore = {name};
      CHECK(setup.learnt(row) == plain_exchange);
    };
    left_out(exchange(call), "tool_calls");
    left_out(exchange(R"("function_call": {"name": "rain"})"), "function_call");
    left_out(exchange(R"("reasoning_content": "Q")"), "reasoning_content");
    left_out(exchange(R"("name": "Tom")"), "name");
    left_out(exchange(R"("images": [{"url": "a.png"}])"), "images");
    left_out(exchange(R"("train_detail": [{"begin": 0, "train": false}])"), "train_detail");
    left_out(exchange(R"("loss_weight": 0.5)"), "loss_weight");
    left_out(exchange("", R"("tools": [{"name": "rain"}])"), "tools");
    left_out(exchange("", R"("documents": [{"text": "wet"}])"), "documents");
    left_out(exchange("", R"("chat_template_kwargs": {"persona": "a cook"})"), "persona");
    left_out(exchange("", "", R"([{"type": "image"}, {"type": "text", "text": "A"}])"), "image");
    left_out(exchange("", "", R"([{"type": "text", "text": "A", "train": false}])"), "train");
    left_out(exchange("", "", R"([{"type": "thinking", "thinking": "hm"}, {"text": "A"}])"),
             "thinking");
  }

  TEST_CASE("a field beside a row's form is refused by name, unless it is metadata or a copy") {
    RowSetup setup;
    for (std::string const field :
         {R"("rejected": "A")", R"("chosen": {"role": "assistant", "content": "B"})",
          R"("label": 0)", R"("input": "more")", R"("history": [["a", "b"]])",
          R"("systemPrompt": "Be kind.")", R"("image_url": "a.png")", R"("sample_weight": 2)",
          R"("weight": 0)", R"("answer": 7)", R"("loss_mask": [0, 0, 1])",
          R"("extra": {"deep": [{"prompt": "lost"}]})",
          R"("blurb": "this has all the looks of a whole sentence")"}) {
      auto const name = field.substr(0, field.find(':'));
      check_refused([&] { setup.learnt(exchange("", field)); }, name + ", which would go unused");
    }
    CHECK(setup.learnt(exchange(
              R"("id": "m1", "refusal": null, "tool_calls": [], "lang": "en")",
              R"("id": 7, "source": "a name that has as many words as a sentence", "prompt": " Q\n",
                 "meta": {"text": "any"}, "score_chosen": 8.5, "difficulty": "hard", "weight": 1,
                 "images": [], "input": "", "chat_template_kwargs": {"enable_thinking": false})")) ==
          plain_exchange);
    CHECK(setup.learnt(R"({"input_ids": [97, 98], "text": "ab"})") == "a«b»");
    check_refused([&] { setup.learnt(R"({"input_ids": [97, 98], "text": "abc"})"); }, "\"text\"");
    setup.data.ignore = {"id"};
    check_refused([&] { setup.learnt("prompt,completion,System,Old Text\na,b,c,d\n", "d.csv"); },
                  R"(add 'data.ignore=[id, "System", "Old Text"]')");
  }

  TEST_CASE("a row of plain text loses nothing either") {
    auto const text = [](std::string const& json, std::vector<std::string> const& ignore = {}) {
      return document_text(DataRow({.json = json}), IgnoredFields(ignore));
    };
    CHECK(text(R"({"text": "Do: it. Done", "instruction": "it", "title": "T"})") == "Do: it. Done");
    check_refused([&] { text(R"({"text": "a", "text_pair": "b"})"); }, "\"text_pair\"");
    check_refused([&] { text(R"({"text": "a", "label": "a"})"); }, "does not learn a label");
    CHECK(text(R"({"text": "a", "label": 1})", {"label"}) == "a");
    check_refused([] { DataSetup().open("d.csv", "text,label\nsome long text,1\n"); }, "d.csv:2:");
  }

  TEST_CASE("a row's system prompt opens its conversation, and a second is refused") {
    RowSetup setup;
    CHECK(setup.learnt(exchange("", R"("system": "S")")) ==
          std::string("<system>S<end>") + plain_exchange);
    auto const own =
        replaced(exchange("", R"("system": "S")"), "[", R"([{"role": "system", "content": "T"}, )");
    check_refused([&] { setup.learnt(own); }, "\"system\", which would go unused");
    RowSetup without_system(template_with("{{ m.content if m.role != 'system' }}"));
    check_refused([&] { without_system.learnt(exchange("", R"("system": "Q")")); },
                  "message 1, whose role is \"system\"");
  }

  TEST_CASE("other trainers' marks say which turns count") {
    RowSetup setup;
    auto const last_only = "<user>Q<end><assistant>wrong<end><user>R<end><assistant>«A<end>»";
    for (std::string const mark : {R"("loss": false)", R"("train": false)", R"("loss_mask": 0)",
                                   R"("loss_weight": 0.0)", R"("masked": true)"}) {
      CHECK_MESSAGE(setup.learnt(retry("", ", " + mark)) == last_only, mark);
    }
    CHECK(setup.learnt(retry("", "", R"(, "loss_mask": [0, 0, 0, 1])")) == last_only);
    CHECK(setup.learnt(retry(R"(, "weight": 1)", R"(, "loss": true, "weight": 0)")) == last_only);
    CHECK(setup.learnt(retry(R"(, "train": true)", R"(, "loss": 1)")) ==
          "<user>«Q<end>»<assistant>«wrong<end>»<user>R<end><assistant>«A<end>»");
    CHECK(setup.learnt(R"({"conversations": [{"from": "human", "value": "Q"}, )"
                       R"({"from": "gpt", "value": "wrong", "loss": false}, )"
                       R"({"from": "human", "value": "R"}, {"from": "gpt", "value": "A"}]})") ==
          last_only);
    CHECK(setup.learnt(R"({"prompt": [{"role": "user", "content": "Q"}], "completion": [)"
                       R"({"role": "assistant", "content": "wrong", "train": false}, )"
                       R"({"role": "tool", "content": "R", "train": false}]})") ==
          "<user>Q<end><assistant>wrong<end>«<tool>»R<end>");
  }

  TEST_CASE("content and arguments are written in the way that the template takes") {
    auto const parts = R"([{"type": "text", "text": "A"}, {"type": "text", "text": "B"}])";
    for (auto const* body : {"{{ m.content }}", "{{ m.content if m.content is string }}"}) {
      CHECK(RowSetup(template_with(body)).learnt(exchange("", "", parts)) ==
            "<user>Q<end><assistant>«AB<end>»");
    }
    RowSetup setup(template_with(
        "{{ '' + m.content }}{% for c in m.tool_calls %}{{ c.function.name }}"
        "{% if c.function.arguments is mapping %}{% for k, v in c.function.arguments | items %}"
        " {{ k }}={{ 'yes' if v is true else v }}{% endfor %}{% endif %}{% endfor %}"));
    auto const called = "<user>Q<end><assistant>«rain town=Q days=2 exact=yes<end>»";
    CHECK(setup.learnt(exchange(call, "", "null")) == called);
    CHECK(setup.learnt(exchange(R"("tool_calls": [{"function": {"name": "rain",
        "arguments": "{\"town\": \"Q\", \"days\": 2, \"exact\": true}"}}])",
                                "", R"("")")) == called);
  }

  TEST_CASE("arguments become a string for a template that fails on a map") {
    RowSetup setup(
        template_with("{{ m.content }}{% for c in m.tool_calls %}{{ c.function.name + "
                      "c.function.arguments }}{% endfor %}"));
    CHECK(setup.learnt(exchange(call)) ==
          R"(<user>Q<end><assistant>«Arain{"town": "Q", "days": 2, "exact": true}<end>»)");
  }

  TEST_CASE("a detail of a tool that is left out can be ignored alone") {
    RowSetup setup(template_with("{{ m.content }}", "{{ tools[0].name if tools }}"));
    setup.data.ignore = {"description"};
    CHECK_NOTHROW(setup.learnt(exchange("", R"("tools": [{"name": "f", "description": "d"}])")));
    check_refused([&] { setup.learnt(exchange("", R"("tools": [{"name": "f", "enum": ["a"]}])")); },
                  "some \"enum\" in \"tools\"");
  }

  TEST_CASE("a part of a field that is left out is noticed, but trimming is no loss") {
    RowSetup first_call(
        template_with("{{ m.content }}{{ m.tool_calls[0] | tojson if m.tool_calls }}"));
    CHECK_NOTHROW(first_call.learnt(exchange(call)));
    check_refused(
        [&] { first_call.learnt(exchange(R"("tool_calls": [{"name": "f"}, {"name": "f"}])")); },
        "\"tool_calls\"");
    check_refused(
        [] { RowSetup(template_with("{{ m.content[:2] }}")).learnt(exchange("", "", R"("ABC")")); },
        "some of the \"content\" of message 2");

    RowSetup nameless(
        template_with("{{ m.content }}{% for c in m.tool_calls %}{{ c.function.arguments | tojson "
                      "}}{% endfor %}"));
    CHECK_NOTHROW(nameless.learnt(exchange(call)));
    auto const two_functions =
        replaced(call, "}]", R"(}, {"function": {"name": "sun", "arguments": {"a": 1}}}])");
    check_refused([&] { nameless.learnt(exchange(two_functions)); }, "\"tool_calls\"");

    RowSetup forgetful(
        template_with("{{ m.content.split('</think>')[-1] | trim }}"
                      "{{ '' if '<think>' }}"));
    CHECK(forgetful.learnt(exchange("", "", R"("<think>\n</think> A\n")")) == plain_exchange);
    auto const thought = exchange("", "", R"("<think>A</think>A")");
    check_refused([&] { forgetful.learnt(thought); },
                  "the reasoning in the \"content\" of message 2");
    forgetful.data.ignore = {"reasoning_content"};
    CHECK(forgetful.learnt(thought) == plain_exchange);

    CHECK(RowSetup(template_with("{{ m.content }}",
                                 "{{ (tools[0].name ~ '\"' ~ tools[1].name) | tojson }}"))
              .learnt(exchange("", R"("tools": [{"name": "f"}, {"name": "g"}])")) ==
          std::string(R"("f\"g")") + plain_exchange);
  }

  TEST_CASE("data.chat_template_kwargs reach every row, and a row's own win") {
    RowSetup setup(template_with("{{ m.content }}", "{{ mood }}{{ manner }}"));
    setup.data.chat_template_kwargs = parse_json(R"({"mood": "!", "manner": "?"})", "spec");
    CHECK(setup.learnt(exchange()) == std::string("!?") + plain_exchange);
    CHECK(setup.learnt(exchange("", R"("chat_template_kwargs": {"mood": ".", "manner": null})")) ==
          std::string(".?") + plain_exchange);
    setup.data.chat_template_kwargs = parse_json(R"({"maner": true})", "spec");
    check_refused([&] { setup.learnt(exchange()); }, "Did you mean 'manner'?");
  }
}

}  // namespace keel::test
