#include <doctest/doctest.h>

#include "../support/refusal.hpp"
#include "../support/skip.hpp"
#include "base/paths.hpp"
#include "data/files/row_reader.hpp"
#include "data/files/text_reader.hpp"
#include "data/rows/class_names.hpp"
#include "data_setup.hpp"
#include "packers.hpp"
#include "spec/json.hpp"

namespace keel::test {
namespace {

Value rows_of(std::string const& name, std::string const& contents,
              BlankRows blank = BlankRows::skip) {
  TempDir const dir;
  auto const reader = open_rows(dir.write(name, contents), blank);
  Value::List rows;
  while (auto const raw = reader->next()) {
    DataRow const row(*raw);
    Value::Map fields;
    for (auto const& field : row.fields()) fields.emplace_back(field.column, field.value({}));
    rows.push_back(Value::map(fields));
  }
  return Value::list(rows);
}

Value::List column_of(Value const& rows, char const* name) {
  Value::List cells;
  for (auto const& row : rows.items()) cells.push_back(row[name]);
  return cells;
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
      auto const rows = rows_of("t.CSV", variant);
      for (auto const* name : {"text", "label"}) {
        CHECK_MESSAGE(column_of(rows, name) == column_of(expected, name), variant);
      }
    }
    CHECK(rows_of("t.tsv", "a,b,c\td\n1,2,3\t4\n") == json(R"([{"a,b,c": "1,2,3", "d": "4"}])"));
  }

  TEST_CASE("quotes in a TSV file are content, unless the file shows that they enclose cells") {
    auto const texts = [](Value::List const& written, std::string table = "label\ttext\n") {
      for (auto const& text : written) table += "0\t" + text.text() + "\n";
      return column_of(rows_of("t.tsv", table), "text");
    };
    for (auto const& plain : std::vector<Value::List>{{R"(" Good , " he said .)", "Cold ."},
                                                      {R"("Oh no)", "fine", R"(a screen of 15")"},
                                                      {"one", R"("Hello")"},
                                                      {R"("Yes, sir")", "no, sir"},
                                                      {"a", R"("never closed)"}}) {
      CHECK(texts(plain) == plain);
    }
    CHECK(texts({R"("say ""hi""")", "b"}) == Value::List{R"(say "hi")", "b"});
    CHECK(texts({"\"two\nlines\"", "\"a\ttab\""}) == Value::List{"two\nlines", "a\ttab"});
    CHECK(texts({R"("Yes, sir")", "no"}) == Value::List{"Yes, sir", "no"});
    CHECK(texts({R"("a")", R"("b")"}) == Value::List{"a", "b"});
    CHECK(texts({R"("a")", "b"}, "\"label\"\t\"text\"\n") == Value::List{"a", "b"});
    check_refused([&] { texts({R"("a" b)", "c", "d\te"}); }, "t.tsv:4: this row has 3 cells");
    check_refused([] { rows_of("t.tsv", "text\n\"a\nb\"\n"); }, "one row or several");
  }

  TEST_CASE("a row of empty cells is kept where each row needs an answer") {
    std::string const table = "text\na\n\"\"\n\nb\n";
    CHECK(column_of(rows_of("t.csv", table), "text") == Value::List{"a", "b"});
    CHECK(column_of(rows_of("t.csv", table, BlankRows::keep), "text") == Value::List{"a", "", "b"});
    CHECK(rows_of("t.tsv", "a\tb\n\t\n", BlankRows::keep) == json(R"([{"a": "", "b": ""}])"));
  }

  TEST_CASE("a row keeps each value's kind, however it is stored") {
    std::string const row = R"({"a": [[1, 2.0], [true, -3]], "b": [1, [2], "c"], "c": [[], [1]], )"
                            R"("d": [1, 9007199254740993], "e": {"f": [0.5, null]}, "g": false})";
    CHECK(to_string(rows_of("r.jsonl", row).items().at(0)) == row);
  }

  TEST_CASE("a row of one byte over the limit is refused") {
    std::string const text(max_passage_bytes - 8, 'a');
    TempDir const dir;
    CHECK(open_rows(dir.write("r.jsonl", R"({"a":")" + text + "\"}\n"))->next().has_value());
    check_refused([&] { open_rows(dir.write("r.jsonl", R"({"ab":")" + text + "\"}\n"))->next(); },
                  "longer than 64");
    check_refused([&] { open_rows(dir.write("r.csv", "a\n" + text + "123456789\n"))->next(); },
                  "longer than 64");
  }

  TEST_CASE("UTF-16 reads in either byte order, across blocks") {
    std::u16string wide = u"\uFEFF";
    std::string narrow;
    for (int i = 0; i < 40'000; ++i) {
      wide += u"😀";
      narrow += "😀";
    }
    auto swapped = utf16(wide);
    for (std::size_t i = 0; i < swapped.size(); i += 2) std::swap(swapped[i], swapped[i + 1]);
    DataSetup setup;
    auto const plain = setup.open("a.txt", narrow).fingerprint;
    CHECK(setup.open("a.txt", utf16(wide)).fingerprint == plain);
    CHECK(setup.open("a.txt", swapped).fingerprint == plain);
    check_refused([&] { setup.open("a.txt", utf16(wide.substr(0, 4))); }, "UTF-16 at byte 6");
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
    refused("text,label\n\"Oh no,0\nfine,1\n15\",0\n",
            "t.csv:2: quotes make one row of the lines up to 4");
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
    for (auto const pack : {gzipped, zstd_packed, xz_packed, bzip2_packed}) {
      auto const packed = pack(text);
      CHECK(setup.open("a.txt.gz", packed).fingerprint == plain);
      CHECK(setup.open("a.zst", pack(text.substr(0, 9)) + pack("") + pack(text.substr(9)))
                .fingerprint == plain);
      CHECK(setup.open("a.txt.xz", packed + std::string(200'000, '\0')).fingerprint == plain);
      CHECK(rows_of("r.jsonl.bz2", pack(rows)) == rows_of("r.jsonl", rows));
      check_refused([&] { setup.open("a.gz", packed.substr(0, packed.size() - 2)); }, "cut short");
      check_refused([&] { setup.open("a.gz", packed + "and more bytes"); }, "cannot be unpacked");
      check_refused([&] { setup.open("ids.bin.gz", packed); }, "Unpack it");
    }
    auto damaged = gzipped(text);
    damaged[damaged.size() - 6] ^= 1;
    check_refused([&] { setup.open("a.gz", damaged); }, "incorrect data check");
    check_refused([&] { setup.open("a.txt.lz4", "\x04\x22\x4D\x18 and more"); }, "packed with LZ4");
  }

  TEST_CASE("zstd may have a long window, and frames to skip") {
    using namespace std::string_literals;
    std::string const text = "a text to read";
    auto const long_window = "\x28\xB5\x2F\xFD\0\xA8\x71\0\0"s + text;
    DataSetup setup;
    auto const plain = setup.open("a.txt", text).fingerprint;
    CHECK(setup.open("a.zst", long_window).fingerprint == plain);
    auto const skippable = "\x5F\x2A\x4D\x18\x02\0\0\0hi"s;
    CHECK(setup.open("a.zst", skippable + zstd_packed(text) + skippable).fingerprint == plain);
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
 "messages": [{"role": "user", "content": "hi"}, {"role": "assistant", "content": "yo", "weight": 0}],
 "tools": [{"a": 1}], "day": "2024-01-01"},
{"text": "café", "label": "no", "input_ids": [3], "score": null, "kept": false, "messages": [], "tools": null, "day": null},
{"text": "", "label": "yes", "input_ids": null, "score": 0.25, "kept": null, "messages": null, "tools": null, "day": null}])"));
    DataSetup setup;
    setup.data.train = setup.dir.write("r.parquet", file).string();
    CHECK(class_labels_in(setup.data).names == std::vector<std::string>{"no", "yes"});
    check_refused([&] { rows_of("r.parquet", file.substr(0, file.size() - 9)); },
                  "r.parquet: cannot be read as Parquet");
  }

  TEST_CASE("Parquet adds no nulls, and has real dates, maps and classes") {
    if (!has_parquet()) return skip("it needs tools/build --parquet");
    auto const file = seed_file("typed.parquet");
    CHECK(rows_of("r.parquet", file) == json(R"([
{"text": "a", "label": "yes", "calls": [{"function": {"name": "f", "arguments": {"town": "here", "day": "2024-05-06"}}}],
 "pairs": {"k": 1, "none": null}, "moment": "2024-05-06T07:08:09", "clock": "07:08:09", "narrow": 0.1, "price": 1.25,
 "key": "01234567-89ab-cdef-0123-456789abcdef", "image": "plain"},
{"text": "b", "label": "no", "calls": [{"function": {"name": "f", "arguments": {"count": 2}}}],
 "pairs": {}, "moment": "2024-05-06T07:08:09.5", "clock": null, "narrow": null, "price": 3, "key": null, "image": null}])"));

    DataSetup setup("bert", "{head: classifier, classes: 3}");
    setup.data.train = setup.dir.write("r.parquet", file).string();
    CHECK(class_labels_in(setup.data).names == std::vector<std::string>{"yes", "maybe", "no"});
    setup.data.ignore = {"calls"};
    check_refused([&] { setup.open(); }, "has \"image\"");
    setup.data.ignore = {"calls", "image"};
    CHECK(setup.at(*setup.open().train, 1)["labels"] == Ints{2});
    setup.options.classes = {"NO", "YES", "MAYBE"};
    CHECK(setup.at(*setup.open().train, 0)["labels"] == Ints{1});
    CHECK(setup.at(*setup.open().train, 1)["labels"] == Ints{0});
    setup.data.columns = json(R"({"text": "image"})");
    check_refused([&] { setup.open(); }, "r.parquet:2: \"image\" holds Parquet's type binary");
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
