#include "base_folders.hpp"

namespace keel::test {
namespace {

using Words = BaseFolders::Words;

struct Encoder : BaseFolders {
  explicit Encoder(std::string const& family) {
    make_base(family);
    dir.write("named.csv",
              "text,label\nzzz,sleepy\nzz z,sleepy\nhhh,glad\nhh,glad\ngrr,cross\nrg,cross\n");
    dir.write("numbered.csv", "text,label\nzzz,2\nzz z,2\nhhh,1\nhh,1\ngrr,0\nrg,0\n");
    dir.write("new.csv", "text\nzzz\n");
  }

  Value label_by(std::string const& model) const {
    return parse_json(keel({"predict", model, "new.csv"}).out, "prediction")["label"];
  }
};

}  // namespace

TEST_SUITE("command.class_head") {
  TEST_CASE("labelled texts give any encoder a classifier, which resumes, exports and predicts") {
    for (std::string const family : {"bert", "roberta"}) {
      Encoder const folder(family);
      int count = 0;
      for (auto const& model :
           Words{"{from: base}", "{from: base, lora: {}}", "{from: first}",
                 "{from: " + family +
                     ", with: {vocab: 256, hidden: 16, layers: 1, heads: 2, init_std: 0.2}}"}) {
        INFO(family, " ", model);
        bool const numbered = (++count + (family == "bert" ? 0 : 1)) % 2 == 0;
        auto const run = "run-" + std::to_string(count);
        Words const settings = {"model=" + model, "output.dir=" + run,
                                "train={batch: 6, steps: 60}",
                                numbered ? "data.train=numbered.csv" : "data.train=named.csv"};
        folder.train(settings + Words{"train.stop_at=2"});
        CHECK(contains(folder.train(settings).err, "resuming from"));
        folder.keel({"export", run, run + "-out"});
        CHECK(folder.json(run + "-out/config.json")["num_labels"] == 3);
        for (auto const& source : {run, run + "-out"})
          CHECK(folder.label_by(source) == (numbered ? Value(2) : Value("sleepy")));
      }
    }
  }

  TEST_CASE("a new head keeps what the folder has of it, and an adapter carries the rest") {
    Encoder const folder("bert");
    Words const lora = {"model.lora={}", "data.train=named.csv"};
    folder.train(lora);
    folder.keel({"export", "run", "adapter", "--adapter"});
    CHECK(folder.json("adapter/adapter_config.json")["modules_to_save"] ==
          Value::list({"bert.pooler.dense", "classifier"}));
    CHECK(folder.json("adapter/classes.json") == Value::list({"cross", "glad", "sleepy"}));

    // As a tagger's folder does, this one holds a pooler and the scores of other classes.
    folder.keel({"export", "run", "tagger"});
    folder.set("tagger/config.json", "architectures", Value::list({"BertForTokenClassification"}));
    folder.dir.write("two.csv", "text,label\nzzz,no\nhh,yes\n");
    folder.train(lora + Words{"model.from=tagger", "data.train=two.csv", "output.dir=next"});
    folder.keel({"export", "next", "out"});
    auto const after = folder.tensors("out/model.safetensors");
    CHECK(after.at("classifier.bias").size() == 2);
    CHECK(after.at("bert.pooler.dense.weight") ==
          folder.tensors("tagger/model.safetensors").at("bert.pooler.dense.weight"));
  }

  TEST_CASE("an encoder keeps its head for texts without labels, or if the spec names it") {
    Encoder const folder("bert");
    folder.train({"data.train=new.csv", "data.seq_len=3"});
    folder.train({"data.train=named.csv", "model.with.head=masked_lm", "data.ignore=[label]",
                  "output.dir=asked"});
    for (std::string const run : {"run", "asked"}) {
      folder.keel({"export", run, run + "-out"});
      CHECK(folder.json(run + "-out/config.json")["architectures"] ==
            Value::list({"BertForMaskedLM"}));
    }
  }
}

}  // namespace keel::test
