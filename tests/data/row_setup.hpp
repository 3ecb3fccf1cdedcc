#pragma once

#include "data/preview.hpp"
#include "data_setup.hpp"

namespace keel::test {

/// A template that writes `body` for each message `m`, between <ROLE> and <end>.
inline std::string template_with(std::string const& body, std::string const& opening = "") {
  return opening + "{% for m in messages %}<{{ m.role }}>" + body +
         "<end>{% endfor %}{% if add_generation_prompt %}<assistant>{% endif %}";
}

/// A causal model on bytes, with room for any row of a test.
struct RowSetup : DataSetup {
  explicit RowSetup(std::string const& source = template_with("{{ m.content }}"))
      : DataSetup("llama", "{}", 2048) {
    auto files = Tokenizer::bytes().files();
    files["chat_template.jinja"] = source;
    tokenizer = Tokenizer::from_files(files, "tokenizer.json");
  }

  /// The text of a file's first example, with «» around what counts.
  std::string learnt(std::string const& contents, std::string const& name = "d.jsonl") {
    auto text =
        example_as_text(open(name, contents).train->example(0), ModelInputs(graph), &tokenizer, {});
    text.pop_back();
    return text;
  }
};

}  // namespace keel::test
