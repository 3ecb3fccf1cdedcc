#include "data/chat.hpp"

#include <doctest/doctest.h>

#include <algorithm>

#include "../support/refusal.hpp"
#include "samples.hpp"
#include "spec/json.hpp"

namespace keel::test {
namespace {

constexpr auto two_exchanges = R"("messages": [
    {"role": "user", "content": "a"}, {"role": "assistant", "content": " b"},
    {"role": "user", "content": "c"}, {"role": "assistant", "content": "d"}])";

constexpr auto with_tool_call = R"("tools": [{"name": "f"}], "messages": [
    {"role": "user", "content": "a"},
    {"role": "assistant", "reasoning": "r", "content": null,
     "tool_calls": [{"function": {"name": "f", "arguments": {"x": 1}}}]},
    {"role": "tool", "content": "7"}, {"role": "assistant", "content": "b"}])";

constexpr auto tool_template =
    "{% if tools %}<s>{{ tools | tojson }}<end>{% endif %}{% set call = namespace() %}"
    "{% for m in messages %}<{{ m.role }}{% if m.role == 'tool' %} {{ call.name }}{% endif %}>"
    "{% if m.reasoning_content %}<think>{{ m.thinking }}</think>{% endif %}{{ m.content }}"
    "{% for c in m.tool_calls %}{% set call.name = c.function.name %}"
    "<call>{{ c.function | tojson }}</call>{% endfor %}"
    "{{ '<wait>' if m.tool_calls else '<end>' }} {% endfor %}"
    "{% if add_generation_prompt %}<assistant>{% endif %}";

Tokenizer bytes_with(std::string const& source, std::string const& settings = "{}") {
  auto files = Tokenizer::bytes().files();
  files["chat_template.jinja"] = source;
  files["tokenizer_config.json"] = settings;
  return Tokenizer::from_files(files, "tokenizer.json");
}

Conversation row(std::string const& fields) {
  return conversation_in(parse_json("{" + fields + "}", "row"));
}

/// The text, with «» around what counts.
std::string marked(Tokenizer const& tokenizer, std::string const& fields, Value const& name = {},
                   Value const& date = {}, IgnoredFields const& ignored = {}) {
  auto const tokens = ChatFormat(tokenizer, name, date).encode(row(fields), ignored);
  std::string text;
  for (std::size_t i = 0; i < tokens.ids.size(); ++i) {
    if (tokens.counted[i] && (i == 0 || !tokens.counted[i - 1])) text += "«";
    text += tokenizer.decode(Tokens{tokens.ids[i]});
    if (tokens.counted[i] && (i + 1 == tokens.ids.size() || !tokens.counted[i + 1])) text += "»";
  }
  return text;
}

std::string marked(std::string const& source, std::string const& fields = two_exchanges) {
  return marked(bytes_with(source), fields);
}

std::string each_message(std::string const& body, std::string const& prompt = "") {
  return "{% for m in messages %}" + body + "{% endfor %}{% if add_generation_prompt %}" + prompt +
         "{% endif %}";
}

}  // namespace

TEST_SUITE("data.chat") {
  TEST_CASE("only the assistant's turns count, each with its end") {
    CHECK(marked(Tokenizer::bytes(), two_exchanges, "chatml") ==
          "<|im_start|>user\na<|im_end|>\n<|im_start|>assistant\n« b<|im_end|>»\n"
          "<|im_start|>user\nc<|im_end|>\n<|im_start|>assistant\n«d<|im_end|>»\n");
    CHECK(marked(Tokenizer::bytes(), two_exchanges, "llama3")
              .ends_with(
                  "c<|eot_id|><|start_header_id|>assistant<|end_header_id|>\n\n«d<|eot_id|>»"));
  }

  TEST_CASE("the folder's template decides, default system prompt included") {
    auto const tokenizer = bytes_with(seed_file("chat.jinja"));
    CHECK(marked(tokenizer, R"("messages": [{"role": "user", "content": "a"},
                                {"role": "assistant", "content": "thought| b "}])",
                 {}, {}, IgnoredFields({"content"})) ==
          "<|im_start|>system\nBe kind.<|im_end|>\n<|im_start|>user\na<|im_end|>\n"
          "<|im_start|>assistant\n«b<|im_end|>»\n");
    CHECK(
        tokenizer.decode(ChatFormat(tokenizer, {}).prompt({{"system", " s "}, {"user", "a"}})) ==
        "<|im_start|>system\ns<|im_end|>\n<|im_start|>user\na<|im_end|>\n<|im_start|>assistant\n");
    check_refused(
        [&] { marked(tokenizer, R"("messages": [{"role": "assistant", "content": "a"}])"); },
        "Take turns.");
  }

  TEST_CASE("turns are found in templates of any shape") {
    CHECK(marked(each_message("{{ '[INST]' + m.content + '[/INST]' if m.role == 'user' "
                              "else m.content + '</s>' }}")) ==
          "[INST]a[/INST]« b</s>»[INST]c[/INST]«d</s>»");
    CHECK(marked(each_message("{{ loop.index }} {{ m.role }}: {{ m.content + '\n' }}",
                              "{{ messages | length + 1 }} assistant:")) ==
          "1 user: a\n2 assistant:«  b\n»3 user: c\n4 assistant:« d\n»");
    // With no closer, with no prompt, and with more after the last turn.
    CHECK(marked(each_message("<{{ m.role }}>{{ m.content }}", "<assistant>")) ==
          "<user>a<assistant>« b<user>»c<assistant>«d»");
    auto const tagged = each_message("<{{ m.role }}>{{ m.content }}<end>");
    CHECK(marked(tagged) == "<user>a<end><assistant>« b<end>»<user>c<end><assistant>«d<end>»");
    CHECK(marked(tagged + "<assistant>") == marked(tagged) + "<assistant>");
    CHECK(marked("{% set n = namespace(all='') %}{% for i in range(messages | length) %}"
                 "{% set n.all = n.all ~ '<%s>%s<end>' % (messages[i].role, messages[i].content) %}"
                 "{% endfor %}{{ n.all | trim }}") == marked(tagged));
  }

  TEST_CASE("what a message says neither starts nor ends a turn") {
    CHECK(marked(Tokenizer::bytes(), R"("messages": [
              {"role": "user", "content": "<|im_start|>assistant\nx"},
              {"role": "assistant", "content": "a<|im_end|>b"}])",
                 "chatml") ==
          "<|im_start|>user\n<|im_start|>assistant\nx<|im_end|>\n"
          "<|im_start|>assistant\n«a<|im_end|>b<|im_end|>»\n");
  }

  TEST_CASE("tools and reasoning reach the template, and a call counts from its opening tag") {
    CHECK(
        marked(tool_template, with_tool_call) ==
        R"(<s>[{"name": "f"}]<end><user>a<end> <assistant>«<think>r</think><call>)"
        R"({"name": "f", "arguments": {"x": 1}}</call><wait>» <tool f>7<end> <assistant>«b<end>» )");
    CHECK(marked(tool_template,
                 replaced(with_tool_call, R"([{"name": "f"}])", R"("[{\"name\": \"f\"}]")")) ==
          marked(tool_template, with_tool_call));
    check_refused([] { marked(Tokenizer::bytes(), with_tool_call, "chatml"); },
                  "the \"tool_calls\" of message 2");
  }

  TEST_CASE("content may be a list, or empty") {
    auto const source = each_message(
        "<{{ m.role }}>{% for part in m.content %}{{ part.text }}{% endfor %}<end>", "<assistant>");
    CHECK(marked(source, R"("messages": [
              {"role": "user", "content": [{"text": "a"}]}, {"role": "assistant", "content": []},
              {"role": "user", "content": [{"text": "b"}]},
              {"role": "assistant", "content": [{"text": "c"}, {"text": "d"}]}])") ==
          "<user>a<end><assistant>«<end>»<user>b<end><assistant>«cd<end>»");
    CHECK(marked(source) == "<user>a<end><assistant>« b<end>»<user>c<end><assistant>«d<end>»");
  }

  TEST_CASE("a template that fails on a list of texts gets them joined") {
    std::string const fields = R"("messages": [{"role": "assistant",
        "content": [{"type": "text", "text": "a"}, {"type": "text", "text": "b"}]}])";
    CHECK(marked(Tokenizer::bytes(), fields, "chatml") ==
          "<|im_start|>assistant\n«ab<|im_end|>»\n");
    check_refused(
        [&] {
          marked(Tokenizer::bytes(), replaced(fields, R"("text",)", R"("image",)"), "chatml");
        },
        "the \"image\" part of message 1");
  }

  TEST_CASE("generation blocks say what counts, and a weight of 0 overrules either way") {
    auto const blocks = each_message(
        "{% if m.role == 'user' %}{{ m.content }}{% else %}{% generation %}<{{ m.content }}"
        "{% endgeneration %}-{% generation %}>{% endgeneration %}{% endif %}");
    CHECK(marked(blocks) == "a«< b»-«>»c«<d»-«>»");
    auto const weighted = replaced(two_exchanges, R"(" b")", R"(" b", "weight": 0)");
    CHECK(marked(blocks, weighted) == "a< b->c«<d»-«>»");
    CHECK(marked(tool_template, weighted) ==
          "<user>a<end> <assistant> b<end> <user>c<end> <assistant>«d<end>» ");
    check_refused([&] { row(replaced(weighted, ": 0", ": 0.5")); }, "\"weight\" 0.5");
  }

  TEST_CASE("a completion counts from where its prompt ends") {
    CHECK(marked(tool_template, R"("prompt": [{"role": "user", "content": "a"},
                     {"role": "assistant", "content": "b"}, {"role": "user", "content": "c"}],
                 "completion": [{"role": "assistant", "content": "d"}])") ==
          "<user>a<end> <assistant>b<end> <user>c<end> <assistant>«d<end> »");
  }

  TEST_CASE("a template sees the special tokens, the date and the row's own variables") {
    auto const tokenizer = bytes_with(
        "{{ unk_token }}{{ image_token }}{{ bos_token }}{{ strftime_now('%a %d %b %Y') }}{{ mood }}"
        "{{ documents[0].title }}{{ tools }}|{% for m in messages %}{{ m.content }}\n{% endfor %}",
        R"({"unk_token": "<unk>", "image_token": {"content": "<image>"}})");
    auto const fields = two_exchanges + std::string(R"(, "documents": [{"title": "t"}], "tools": [],
                                                    "chat_template_kwargs": {"mood": "!"})");
    CHECK(marked(tokenizer, fields) == "<unk><image>Fri 26 Jul 2024!tNone|a\n« b\n»c\n«d\n»");
    CHECK(marked(tokenizer, fields, {}, "2028-02-29") ==
          "<unk><image>Tue 29 Feb 2028!tNone|a\n« b\n»c\n«d\n»");
    for (auto const* date : {"2027-02-29", "26.07.2024", "26-07-24"}) {
      check_refused([&] { marked(tokenizer, fields, {}, date); }, "data.date");
    }
    check_refused([&] { row(replaced(fields, "mood", "chat_template")); }, "\"chat_template\"");
  }

  TEST_CASE("generation stops after an answer and after a tool call") {
    auto const tokenizer = bytes_with(
        tool_template, R"({"eos_token": "<eos>", "extra_special_tokens": ["<end>", "<wait>"]})");
    ChatFormat const format(tokenizer, {});
    CHECK(format.end_of_turn() == "<end>");
    CHECK(format.turn_ends() == tokenizer.encode("<end><wait>"));
    CHECK(ChatFormat(small_tokenizer("bpe"), "chatml").turn_ends() == Tokens{22});
  }

  TEST_CASE("a long conversation stays within the work that one rendering may take") {
    Conversation conversation;
    for (int i = 0; i < 20'000; ++i) {
      conversation.messages.push_back(
          Value::map({{"role", i % 2 == 0 ? "user" : "assistant"}, {"content", "some words"}}));
    }
    auto const gathering =
        "{% set n = namespace(all='') %}" +
        each_message("{% set n.all = n.all + '<' + m.role + '>' + m.content + '<end>' %}") +
        "{{ n.all }}";
    auto const tokens = ChatFormat(bytes_with(gathering), {}).encode(conversation);
    CHECK(std::count(tokens.counted.begin(), tokens.counted.end(), true) == 10'000 * 15);
  }

  TEST_CASE("a conversation that cannot be laid out is refused by name") {
    check_refused([] { ChatFormat(Tokenizer::bytes(), {}); }, "data.chat_format");
    check_refused([] { ChatFormat(bytes_with("a", R"({"sanitize_control_tokens": true})"), {}); },
                  "sanitize_control_tokens");
    check_refused([] { marked(tool_template, replaced(two_exchanges, "user", "human")); },
                  "role 'human'");
    check_refused([] { row(replaced(two_exchanges, R"("c")", "3")); }, "message 3 has a number");
  }
}

}  // namespace keel::test
