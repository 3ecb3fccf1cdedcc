#include "../support/refusal.hpp"
#include "../support/temp_dir.hpp"
#include "parser_checks.hpp"

using namespace keel;
using test::check_refused;
namespace fs = std::filesystem;

namespace {

std::string const least =
    "model: {from: llama}\ndata: {train: a.txt}\ntrain: {steps: 10, batch: 4}\n";

Spec read(std::string const& text, std::vector<std::string> const& overrides = {}) {
  static auto const catalog = test::small_catalog();
  return read_spec(parse_spec(text, "/specs/demo.yaml", overrides), catalog);
}

void refuses(std::vector<std::string> const& overrides, char const* message) {
  check_refused([&] { read(least, overrides); }, message);
}

}  // namespace

TEST_SUITE("spec") {
  TEST_CASE("defaults") {
    auto const spec = read(least);
    CHECK(spec.model.from == "llama");
    CHECK(spec.model.transforms.entries().empty());
    CHECK(spec.data.shuffle);
    CHECK(spec.train.precision == DType::f32);
    CHECK(spec.optimizer.rule.def->name == "adamw");
    CHECK(spec.optimizer.rule.options == parse_yaml("{betas: [0.9, 0.999], eps: 1e-8}", ""));
    CHECK_FALSE(spec.optimizer.weight_decay);
    CHECK(spec.recompute.strategy.def->name == "none");
    REQUIRE(spec.parallel.size() == 1);
    CHECK(spec.parallel[0].options["degree"].is_null());
    CHECK(spec.output.dir == fs::current_path() / "runs/demo");
    CHECK(spec.output.scratch.parent_path() == spec.output.dir);
    CHECK(spec.resolved["train"]["watchdog"] == 1800);
  }

  TEST_CASE("every key reaches the spec") {
    auto const spec = read(R"(
model: {from: my.yaml, with: {layers: 8}, fresh: "head.*", lora: {rank: 4, alpha: 2, targets: ["*q"]}}
data: {train: [a, ../b/*.txt], valid: 0.1, tokenizer: t.json, chat_format: chatml, seq_len: 256, shuffle: false, cache: c}
train: {epochs: 1.5, batch: 32, micro_batch: 4, precision: bf16, seed: 7, stop_at: 500, time_limit: 3h50m}
optimizer:
  lr: 3e-4
  weight_decay: 0.1
  clip_norm: 2
  schedule: {name: cosine, warmup: 100, min_lr: 3e-5}
  groups: [{match: "embed*", lr_ratio: 0.5, color: red, weight_decay: 0, frozen: true, optimizer: momentum}]
  offload: disk
  resident: 6 GB
recompute: {name: auto, budget: 6GiB, offload: host, partition: true}
parallel: {pipeline: {degree: 2}, tensor: {degree: 4}, data: {zero: 1}}
output: {dir: out/, checkpoint_every: 30m, keep_checkpoints: 2, eval_every: 250, eval_batches: 50, scratch: /s}
)");
    CHECK(spec.model.from == "/specs/my.yaml");
    CHECK(spec.model.with["layers"] == 8);
    CHECK(spec.model.fresh == Value::list({"head.*"}));
    CHECK(spec.model.transforms == parse_yaml("{lora: {rank: 4, alpha: 2, targets: ['*q']}}", ""));
    CHECK(spec.data.train == Value::list({"/specs/a", "/b/*.txt"}));
    CHECK((spec.data.valid == 0.1 && spec.data.tokenizer == "/specs/t.json" &&
           spec.data.chat_format == "chatml"));
    CHECK((spec.data.seq_len == 256 && !spec.data.shuffle && spec.data.cache == "/specs/c"));
    auto const& train = spec.train;
    CHECK((!train.steps && train.epochs == 1.5 && train.batch == 32 && train.micro_batch == 4));
    CHECK((train.precision == DType::bf16 && train.seed == 7 && train.stop_at == 500 &&
           train.time_limit == 13800));
    auto const& optimizer = spec.optimizer;
    CHECK((optimizer.lr == 3e-4 && optimizer.weight_decay == 0.1 && optimizer.clip_norm == 2));
    CHECK(optimizer.schedule.kind == ScheduleSpec::Kind::cosine);
    CHECK((optimizer.schedule.warmup == 100 && optimizer.schedule.min_lr == 3e-5));
    CHECK((optimizer.offload == Space::disk && optimizer.resident == 6'000'000'000));
    auto const& group = optimizer.groups.at(0);
    CHECK((group.lr_ratio == 0.5 && group.color == "red" && group.weight_decay == 0 &&
           group.frozen == true));
    CHECK((group.optimizer && group.optimizer->options["momentum"] == 0.9));
    CHECK(spec.recompute.strategy.options["budget"] == std::int64_t{6} << 30);
    CHECK((spec.recompute.offload == Space::host && spec.recompute.partition == "tensor"));
    CHECK((spec.parallel.size() == 3 && spec.parallel[1].options["degree"] == 4));
    auto const& output = spec.output;
    CHECK((output.dir == "/specs/out" && output.scratch == "/s" && output.keep_checkpoints == 2));
    CHECK((output.checkpoint_seconds == 1800 && !output.checkpoint_steps));
    CHECK((output.eval_every == 250 && output.eval_batches == 50));
    CHECK(read(to_string(spec.resolved)).resolved == spec.resolved);
  }

  TEST_CASE("paths start at the spec's folder, or for overrides at the working directory") {
    test::TempDir const folder;
    folder.write("gpt2/config.json", "{}");
    folder.write("mine.so", "");
    auto const file = folder.write("run.yaml", least + "plugins: [mine.so, elsewhere.so]");
    auto const root = fs::canonical(folder.path());
    auto const document = load_spec(file, {"data.valid=*.txt", "data.tokenizer=chars"});
    CHECK(document.settings["data"]["train"] == (root / "a.txt").string());
    CHECK(document.settings["data"]["valid"] == (fs::current_path() / "*.txt").string());
    CHECK(document.settings["data"]["tokenizer"] == "chars");
    CHECK(plugin_files(document) == std::vector<fs::path>{root / "mine.so", "elsewhere.so"});
    CHECK(parse_spec("model: {from: gpt2}", file).settings["model"]["from"] ==
          (root / "gpt2").string());
  }

  TEST_CASE("overrides") {
    auto const text = least + R"(
optimizer: {eps: 1e-6, clip_norm: 1, groups: [{match: a}, {match: b}], schedule: {name: cosine, min_lr: 1e-4}}
parallel: {tensor: {degree: 2, placements: {a.weight: replicate}}}
)";
    CHECK(read(text, {"model.with.layers=2", "model.with.heads=3"}).model.with.entries().size() ==
          2);
    CHECK_FALSE(read(text, {"optimizer={name: adam}"}).optimizer.clip_norm);
    CHECK_FALSE(read(text, {"optimizer.clip_norm=null"}).optimizer.clip_norm);
    CHECK(read(text, {"model.lora.rank=null"}).model.transforms.entries().empty());
    CHECK(read(text, {"model.quantize=NF4"}).model.transforms["quantize"] == "nf4");
    CHECK(read(text, {"parallel.tensor=null"}).parallel.size() == 1);
    CHECK(read(text, {"optimizer.groups.1.lr_ratio=2"}).optimizer.groups.at(1).lr_ratio == 2);
    CHECK(read(text, {"optimizer.groups={match: c}"}).optimizer.groups.size() == 1);
    CHECK(read(text, {"output.checkpoint_every=5"}).output.checkpoint_steps == 5);
    auto const placed = read(text, {"parallel.tensor.placements.a.weight={split: 1}",
                                    "parallel.tensor.placements.\"b.bias\"=replicate"});
    CHECK(placed.parallel[0].options["placements"] ==
          parse_yaml("{a.weight: {split: 1}, b.bias: replicate}", ""));

    SUBCASE("a new name drops only what the old plugin alone knew") {
      CHECK(read(text, {"optimizer.name=sgd"}).optimizer.clip_norm == 1);
      CHECK(read(text, {"optimizer.name=adam"}).optimizer.rule.options["eps"] == 1e-6);
      CHECK(read(text, {"optimizer.schedule.name=constant"}).optimizer.schedule.min_lr == 0);
      CHECK_NOTHROW(
          read(text, {"recompute.name=auto", "recompute.budget=1GiB", "recompute.name=full"}));
      check_refused(
          [&] {
            read(text, {"optimizer.name=sgd", "optimizer.eps=1e-6"});
          },
          "unknown key 'eps'");
      check_refused([&] { read(least + "optimizer: {epz: 1}", {"optimizer.name=sgd"}); },
                    "unknown key 'epz'");
    }
  }

  TEST_CASE("names and choices are taken in any letter case") {
    auto const typed = read(least + R"(
optimizer: {name: AdamW, schedule: {name: WSD}, offload: Host, groups: [{match: a, optimizer: SGD}]}
parallel: {Tensor: {degree: 2}, DATA: {zero: 1}}
)",
                            {"train.precision=BF16", "data.shuffle=No", "data.tokenizer=Chars"});
    auto const clean = read(least + R"(
optimizer: {name: adamw, schedule: {name: wsd}, offload: host, groups: [{match: a, optimizer: sgd}]}
parallel: {tensor: {degree: 2}, data: {zero: 1}}
)",
                            {"train.precision=bf16", "data.shuffle=no", "data.tokenizer=chars"});
    CHECK(typed.resolved == clean.resolved);
    CHECK_NOTHROW(read(least + "optimizer: {name: Adam, eps: 1}", {"optimizer.name=SGD"}));
    refuses({"parallel.tensor.degree=2", "parallel.Tensor.degree=4"}, "the axis tensor twice");
  }

  TEST_CASE("a key that is unset is checked even where its section is missing") {
    refuses({"optimizer.clip_nrom=null"}, "Did you mean 'clip_norm'?");
    refuses({"optimizer.schedule.warmpu=null"}, "Did you mean 'warmup'?");
    refuses({"model.quantize=fp4"}, "model.quantize must be nf4");
    refuses({"model.lora.rnak=null"}, "Did you mean 'rank'?");
    refuses({"parallel.tensor.degre=null"}, "Did you mean 'degree'?");
    refuses({"parallel.tensr.degree=null"}, "Did you mean 'tensor'?");
    CHECK(read(least, {"parallel.tensor.degree=null", "output.dir=null"}).resolved ==
          read(least).resolved);
  }

  TEST_CASE("an override's text has no comments or anchors") {
    for (std::string const name : {"r #1", "#1", "&a b", "1 #2"}) {
      CHECK(read(least, {"output.dir=" + name}).output.dir.filename() == name);
    }
    CHECK(read(least, {"output.dir='r #1'"}).output.dir.filename() == "r #1");
  }

  TEST_CASE("mixes, columns and shares") {
    auto const spec =
        read(least, {"data.train=[{path: /a, weight: 3}, /b]", "data.columns.text=body",
                     "optimizer.schedule={name: wsd, warmup: 0.03, decay: 40}"});
    CHECK(spec.data.train == parse_yaml("[{path: [/a], weight: 3}, {path: [/b], weight: 1}]", ""));
    CHECK(spec.data.columns["text"] == "body");
    CHECK((spec.optimizer.schedule.warmup == 0.03 && spec.optimizer.schedule.decay == 40));
    CHECK(read(to_string(spec.resolved)).resolved == spec.resolved);
    refuses({"data.train=[{path: a, wieght: 3}]"}, "Did you mean 'weight'?");
    refuses({"data.train=[{path: a, weight: 0}]"}, "above 0");
    refuses({"data.columns=[text]"}, "must be a map");
    refuses({"optimizer.schedule.warmup=1.5"}, "a whole number of steps or");
  }

  TEST_CASE("mistakes") {
    check_refused([] { read(least + "optimizer:\n  weight_decy: 1"); },
                  "/specs/demo.yaml:5:3: unknown key 'weight_decy' in optimizer. Did you mean "
                  "'weight_decay'?");
    check_refused([] { read(least + "optimizer:\n  lr: 1e-4x"); },
                  "demo.yaml:5:7: optimizer.lr must be a number, not '1e-4x'.");
    check_refused([] { read(""); }, "demo.yaml: model.from is required");
    check_refused([] { read("just words"); }, "a spec must be a map");
    refuses({"train.steps=abc"}, "argument 'train.steps=abc': train.steps must be a whole number");
    refuses({"train.stpes=null"}, "Did you mean 'steps'?");
    refuses({"trian.steps=1"}, "Did you mean 'train'?");
    refuses({"lr=1"}, "unknown key 'lr'. Did you mean optimizer.lr?");
    refuses({"train.seq_len=8"}, "Did you mean data.seq_len?");
    refuses({"optimizer.warmup=8"}, "Did you mean optimizer.schedule.warmup?");
    refuses({"parallel.zero=1"}, "Did you mean parallel.data.zero?");
    refuses({"recompute.budget=1GiB"}, "an option of auto, but recompute.name is none");
    refuses({"recompute=full"}, "Did you mean {name: 'full'}?");
    refuses({"parallel.tensor=2"}, "Did you mean {degree: 2}?");
    refuses({"train.steps"}, "must be KEY=VALUE");
    refuses({"train..steps=1"}, "dotted path");
    refuses({"output.dir="}, "the value is empty");
    refuses({"train.steps=null"}, "train.steps or train.epochs is required");
    refuses({"train.epochs=1"}, "both set");
    refuses({"data.valid=1.5"}, "a fraction between 0 and 1");
    refuses({"data.train={randm: 5}"}, "Did you mean 'random'?");
    refuses({"optimizer.name=adamv"}, "unknown optimizer 'adamv'. Did you mean");
    refuses({"optimizer.clip_norm=0"}, "set it to off");
    refuses({"optimizer.lr=0.1", "optimizer.schedule={name: linear, min_lr: 1}"},
            "above optimizer.lr");
    refuses({"optimizer.groups=[]", "optimizer.groups.0.frozen=true"}, "not an index");
    refuses({"parallel.tensor.sequence=true"}, "parallel.tensor.degree is required");
    refuses({"parallel.tensr.degree=2"}, "Did you mean 'tensor'?");
    refuses({"recompute.partition=true"}, "mesh axis 'tensor'");
    refuses({"output.checkpoint_every=0"}, "at least 1");
  }

  TEST_CASE("a plugin may take neither a name nor a key of the core's") {
    auto catalog = test::small_catalog();
    check_refused([&] { catalog.add(OptimizerDef{.name = "sgd"}); }, "'sgd' is already taken");
    check_refused([&] { catalog.add(OptimizerDef{.name = "a", .options = {{"lr"}}}); },
                  "'lr', which is Keel's own");
    check_refused([&] { catalog.add(RecomputeDef{.name = "a", .options = {{"offload"}}}); },
                  "Keel's own");
    check_refused([&] { catalog.add(LayoutDef{.name = "a", .options = {{"degree"}}}); },
                  "Keel's own");
    check_refused([&] { catalog.add(OpDef{.name = "a", .options = {{"in"}}}); }, "Keel's own");
  }
}
