#include <doctest/doctest.h>

#include "../support/refusal.hpp"
#include "data/tokenizer/settings.hpp"
#include "samples.hpp"
#include "spec/json.hpp"

namespace keel::test {
namespace {

Tokenizer configured(std::string const& name, std::string const& keys) {
  return small_tokenizer(name, {{"tokenizer_config.json", "{" + keys + "}"}});
}

Value config_in(FileSet const& files) {
  return parse_json(files.at("tokenizer_config.json"), "tokenizer_config.json");
}

}  // namespace

TEST_SUITE("data.tokenizer_settings") {
  TEST_CASE("keys change the stages as the tokenizer's class does") {
    std::string const prefixed = R"("add_prefix_space": true, "tokenizer_class": )";
    CHECK(configured("bpe", prefixed + R"("GPT2TokenizerFast")").encode("a") == Tokens{11});
    CHECK(configured("bpe", prefixed + R"("PreTrainedTokenizerFast")").encode("a") == Tokens{0});
    CHECK(configured("wordpiece", R"("tokenizer_class": "BertTokenizer", "do_lower_case": false)")
              .encode("a A") == Tokens{5, 1});
    CHECK(configured("unigram", R"("tokenizer_class": "XLMRobertaTokenizer",
                                   "add_prefix_space": false)")
              .encode("a") == Tokens{3});

    std::string const llama = R"("tokenizer_class": "LlamaTokenizer")";
    CHECK(configured("byte_fallback", llama).encode(" a<s>a") == Tokens{9, 1, 6});
    CHECK(configured("byte_fallback", llama + R"(, "legacy": true)").encode(" a<s>a") ==
          Tokens{9, 1, 9});
    CHECK(configured("byte_fallback", llama + R"(, "add_prefix_space": false)").encode("a") ==
          Tokens{6});
  }

  TEST_CASE("the model's type chooses the class, which the tokenizer's files then keep") {
    TempDir const dir;
    dir.write("tokenizer.json", seed_file("byte_fallback.json"));
    dir.write("tokenizer_config.json", R"({"tokenizer_class": "LlamaTokenizer"})");
    dir.write("config.json", R"({"model_type": "mistral"})");
    auto const kept = Tokenizer::from_files(Tokenizer::load(dir.path()).files(), "tokenizer.json");
    CHECK(kept.encode(" a") == Tokens{5, 9});
    dir.write("config.json", R"({"model_type": "llama"})");
    CHECK(Tokenizer::load(dir.path()).encode(" a") == Tokens{9});
  }

  TEST_CASE("tokens that only the settings name are added") {
    auto const tokenizer = configured("bpe", R"(
        "added_tokens_decoder": {"30": {"content": "<new>"}, "22": {"content": "<|im_end|>", "lstrip": true}},
        "pad_token": "<pad>", "additional_special_tokens": ["ccc"])");
    CHECK(tokenizer.encode("<new><pad>ccc <|im_end|>") == Tokens{25, 26, 16, 22});
    CHECK(tokenizer.special("pad") == 26);
    CHECK(small_tokenizer("bpe", {{"added_tokens.json", R"({"<old>": 25})"}}).encode("<old>") ==
          Tokens{25});
    CHECK(configured("bpe", R"("split_special_tokens": true)").encode("a<|im_end|>b") ==
          Tokens{0, 1});
  }

  TEST_CASE("further templates travel with the tokenizer, without a byte-order mark") {
    TempDir const dir;
    dir.write("tokenizer.json", seed_file("bpe.json"));
    dir.write("chat_template.jinja", "\uFEFFplain");
    std::filesystem::create_directory(dir.path() / "additional_chat_templates");
    dir.write("additional_chat_templates/tool_use.jinja", "tools");
    auto const kept = Tokenizer::from_files(Tokenizer::load(dir.path()).files(), "tokenizer.json");
    CHECK(kept.chat_template() == "plain");
    CHECK(kept.settings().chat_templates.at("tool_use") == "tools");
  }

  TEST_CASE("a key that cannot be followed is refused by name") {
    check_refused([] { configured("bpe", R"("fix_mistral_regex": true)"); }, "fix_mistral_regex");
    for (std::string const key : {"src_lang", "auto_map", "do_lower_case"}) {
      check_refused([&] { configured("bpe", R"("tokenizer_class": "Own", ")" + key + "\": true"); },
                    key);
    }
  }

  TEST_CASE("Transformers is handed files that leave no class anything to rebuild") {
    auto const tokenizer =
        configured("bpe", R"("tokenizer_class": "GPT2Tokenizer", "add_prefix_space": true)");
    auto const files = tokenizer.files_for_transformers("llama");
    CHECK(config_in(files)["tokenizer_class"] == "PreTrainedTokenizerFast");
    CHECK(config_in(files)["eos_token"] == "<|endoftext|>");
    CHECK(config_in(files)["auto_map"].is_null());
    CHECK(Tokenizer::from_files({*files.find("tokenizer.json")}, "tokenizer.json").encode("a") ==
          Tokens{11});
    // AutoTokenizer would give a Qwen2 model its family's pre-tokenizer.
    CHECK(!config_in(Tokenizer::bytes().files_for_transformers("qwen2"))["auto_map"].is_null());
  }
}

}  // namespace keel::test
