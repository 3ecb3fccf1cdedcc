#include <doctest/doctest.h>
#include <zlib.h>
#include <zstd.h>

#include "../support/refusal.hpp"
#include "../support/skip.hpp"
#include "base/paths.hpp"
#include "data/files/row_reader.hpp"
#include "data/rows/class_names.hpp"
#include "data_setup.hpp"
#include "spec/json.hpp"

namespace keel::test {
namespace {

std::string gzipped(std::string const& text) {
  TempDir const dir;
  auto* const file = gzopen((dir / "packed").c_str(), "wb");
  gzwrite(file, text.data(), text.size());
  gzclose(file);
  return read_file(dir / "packed");
}

std::string zstd_packed(std::string const& text) {
  std::string packed(ZSTD_compressBound(text.size()), '\0');
  packed.resize(ZSTD_compress(packed.data(), packed.size(), text.data(), text.size(), 1));
  return packed;
}

Value rows_of(std::string const& name, std::string const& contents) {
  TempDir const dir;
  auto const reader = open_rows(dir.write(name, contents));
  Value::List rows;
  while (auto const row = reader->next()) rows.push_back(parse_json(row->text, name));
  return Value::list(rows);
}

Value json(std::string const& text) { return parse_json(text, "expected"); }

bool has_parquet() { return std::filesystem::exists(module_file("libkeel-parquet.so")); }

}  // namespace

TEST_SUITE("data.files") {
  TEST_CASE("a table reads the same however a spreadsheet saves it") {
    auto const expected =
        json(R"([{"text": "a, \"b\"\né", "label": "x"}, {"text": "5\" disk", "label": ""}])");
    std::string const clean = "text,label\n\"a, \"\"b\"\"\né\",x\n5\" disk,\n";
    std::string const quoted = "\"a, \"\"b\"\"\né\"";
    for (auto const& variant : std::vector<std::string>{
             clean, "\xEF\xBB\xBF" + replaced(clean, "\n", "\r\n"), gzipped(clean),
             ", text, label\n1, " + quoted + ", x\n2, 5\" disk, \n",
             "text;label\n" + quoted + ";x\n5\" disk;",
             "sep=|\ntext|label\r" + quoted + "|x\r5\" disk|\r",
             "\n,,,\n, text ,\"label\",\n0," + quoted + ",x,\n,,,\n\n1,5\" disk,,\n",
             "text,label\n" + quoted + ",x\ntext,label\n5\" disk,\n",
             utf16(u"\uFEFFtext\tlabel\r\n\"a, \"\"b\"\"\né\"\tx\r\n5\" disk\t\r\n")}) {
      CHECK_MESSAGE(rows_of("t.CSV", variant) == expected, variant);
    }
    CHECK(rows_of("t.tsv", "a,b,c\td\n1,2,3\t4\n") == json(R"([{"a,b,c": "1,2,3", "d": "4"}])"));
  }

  TEST_CASE("a table that could mean two things is refused with its line and the cause") {
    auto const refused = [](std::string const& table, std::string const& message) {
      check_refused([&] { rows_of("t.csv", table); }, message);
    };
    refused("Reviews\ntext,label\na,b\n",
            "t.csv:2: this row has 2 cells, but the header in line 1 names 1. Remove any title");
    refused("text,label\n\"a\nb\",c\nd, e,f\n", "t.csv:4: this row has 3 cells");
    refused("text,label\na\nb,c\n", "t.csv:2: this row has 1 cells");
    refused("text,label\n\"a,b\nc,d\n", "t.csv:2: a quote is never closed");
    refused("text,label\n\"a,b\n\"c,d\n",
            "t.csv:2: a cell goes on after its closing quote, in line 3");
    refused("text,text\na,b\n", "two columns are named \"text\"");
    refused(std::string(20'000, ','), "more than 16384 cells");
    check_refused([] { DataSetup().open("t.csv", "text\ncaf\xE9\n"); }, "t.csv:2: the byte 0xE9");
  }

  TEST_CASE("cells are numbers, lists and conversations where a field takes those") {
    DataSetup setup;
    CHECK(
        setup.open("a.csv", "Input_IDs,completion_mask\n\"[5, 6, 7]\",\"[0,0,1]\"\n").fingerprint ==
        setup.open("a.jsonl", R"({"input_ids": [5, 6, 7], "labels": [-100, -100, 7]})")
            .fingerprint);
    CHECK(setup.open("a.csv", "prompt,completion\n007,[1]\n").fingerprint ==
          setup.open("a.jsonl", R"({"prompt": "007", "completion": "[1]"})").fingerprint);
    check_refused([&] { setup.open("a.csv", "messages\n[{'role': 'user'}]\n"); },
                  "JSON, with double quotes");
  }

  TEST_CASE("packed files read as their contents do, and damage is noticed") {
    DataSetup setup;
    std::string text;
    for (unsigned line = 0; text.size() < 600'000; ++line)
      text += std::to_string(line * 2654435761U) + "\r\n";
    auto const plain = setup.open("a.txt", text).fingerprint;
    auto const rows = seed_file("rows.jsonl");
    for (auto const pack : {gzipped, zstd_packed}) {
      auto const packed = pack(text);
      CHECK(setup.open("a.txt.gz", packed).fingerprint == plain);
      CHECK(setup.open("a.zst", pack(text.substr(0, 9)) + pack("") + pack(text.substr(9)))
                .fingerprint == plain);
      CHECK(rows_of("r.jsonl.zst", pack(rows)) == rows_of("r.jsonl", rows));
      check_refused([&] { setup.open("a.gz", packed.substr(0, packed.size() - 2)); }, "cut short");
      check_refused([&] { setup.open("a.gz", packed + "and more bytes"); }, "cannot be unpacked");
      check_refused([&] { setup.open("ids.bin.gz", packed); }, "Unpack it");
    }
    auto damaged = gzipped(text);
    damaged[damaged.size() - 6] ^= 1;
    check_refused([&] { setup.open("a.gz", damaged); }, "incorrect data check");
    check_refused([&] { setup.open("a.jsonl.xz", "\xFD\x37zXZ and more"); }, "xz");
  }

  TEST_CASE("a file that unpacks to far too much is refused") {
    auto const part = zstd_packed(std::string(1 << 20, '\n'));
    std::string bomb;
    for (int i = 0; i < 1000; ++i) bomb += part;
    TempDir const dir;
    check_refused(
        [&] {
          ByteReader reader(dir.write("a.zst", bomb));
          for (std::string block; reader.append_to(block);) block.clear();
        },
        "500 times its size");
  }

  TEST_CASE("32-bit ids without a header are refused") {
    DataSetup setup("llama", "{vocab: 70000}");
    Ints wide;
    for (int i = 0; i < 40; ++i) wide.push_back(i * 1777);
    check_refused([&] { setup.open("t.bin", bytes_of(wide)); }, "as if they had 32 or 64 bits");
    check_refused(
        [&] { setup.open("t.bin", bytes_of(std::vector<std::int64_t>(wide.begin(), wide.end()))); },
        "32 or 64 bits");
    std::vector<std::uint16_t> bases;
    for (int i = 0; i < 40; ++i) bases.push_back(i % 4);
    CHECK(setup.open("t.bin", bytes_of(bases)).train->size() == 6);
  }

  TEST_CASE("Parquet gives the rows that JSON would") {
    if (!has_parquet()) return skip("it needs tools/build --parquet");
    auto const file = seed_file("rows.parquet");
    CHECK(rows_of("r.parquet", file) == json(R"([
{"text": "a \"b\"\n", "label": "yes", "input_ids": [1, 2], "score": 1.0, "kept": true,
 "messages": [{"role": "user", "content": "hi", "weight": null}, {"role": "assistant", "content": "yo", "weight": 0}],
 "tools": [{"a": 1}], "day": {"unsupported Parquet type": "date32"}},
{"text": "café", "label": "no", "input_ids": [3], "score": null, "kept": false, "messages": [], "tools": null, "day": null},
{"text": "", "label": "yes", "input_ids": null, "score": 0.25, "kept": null, "messages": null, "tools": null, "day": null}])"));
    DataSetup setup;
    setup.data.train = setup.dir.write("r.parquet", file).string();
    CHECK(class_names_in(setup.data) == std::vector<std::string>{"no", "yes"});
    check_refused([&] { rows_of("r.parquet", file.substr(0, file.size() - 9)); },
                  "r.parquet: cannot be read as Parquet");
  }

  TEST_CASE(
      "a Parquet file that cannot be read is refused with the cause, or the way to get Arrow") {
    if (has_parquet()) {
      check_refused([] { rows_of("r.parquet", "PAR1"); }, "cannot be read as Parquet");
    } else {
      check_refused([] { rows_of("r.parquet", "PAR1"); }, "tools/build --parquet");
    }
  }
}

}  // namespace keel::test
