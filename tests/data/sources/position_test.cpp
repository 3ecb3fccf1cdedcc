#include <doctest/doctest.h>

#include <algorithm>
#include <map>
#include <numeric>

#include "data/files/array_file.hpp"
#include "data/origin_record.hpp"
#include "source_samples.hpp"
#include "spec/json.hpp"

namespace keel::test {
namespace {

/// One job after another on the same run, as far as its data goes.
class Jobs {
 public:
  /// Starts a job with the present settings and that length.
  void start(int seq = 6) {
    setup.graph = DataSetup("llama", "{}", seq).graph;
    sets = setup.open();
    if (!stored.spec.is_null()) {
      SourceComparison const sources(stored, sets.train->origin(), ModelInputs(setup.graph),
                                     "/run");
      drawn = sets.train->carry_on(sources.earlier(), drawn, sources.matches());
      differences = sources.differences();
    }
    auto const data = Value::map({{"train", setup.data.train}, {"seq_len", seq}});
    stored = {parse_json(origin_record(sets.train->origin()), "record"),
              Value::map({{"data", data}, {"output", Value::map({{"dir", "/run"}})}}),
              sets.fingerprint};
  }

  Ints firsts(int count) {
    return first_ids(*sets.train, std::exchange(drawn, drawn + count), count);
  }

  /// The tokens that the next windows predict.
  Ints labels(std::int64_t count) {
    Ints all;
    for (; count > 0; --count) {
      auto const own = ids_at(*sets.train, drawn++);
      all.insert(all.end(), own.begin() + 1, own.end());
    }
    return all;
  }

  /// Token n is n.
  void train_on_counting(int tokens) {
    setup.data.train =
        setup.dir.write("ids.npy", npy_header({'i', 4}, tokens) + bytes_of(counting(0, tokens)))
            .string();
  }

  static Ints counting(int begin, int end) {
    Ints numbers(end - begin);
    std::iota(numbers.begin(), numbers.end(), begin);
    return numbers;
  }

  DataSetup setup;
  Datasets sets;
  StoredData stored;
  std::int64_t drawn = 0;
  std::string differences;
};

Ints sorted(Ints values, Ints const& more = {}) {
  values.insert(values.end(), more.begin(), more.end());
  std::ranges::sort(values);
  return values;
}

}  // namespace

TEST_SUITE("data.position") {
  TEST_CASE("a mix holds each part in its share, and each part goes through its own epochs") {
    DataSetup setup;
    auto const small = setup.dir.write("small.jsonl", numbered_rows(0, 5));
    auto const large = setup.dir.write("large.jsonl", numbered_rows(10, 20));
    auto const text = setup.dir.write("a.txt", std::string(61, 'x'));
    auto const mix = [&](double first, double rest) {
      return Value::list({mix_part(small, first), mix_part(large, rest), mix_part(text, rest)});
    };
    setup.data.train = mix(3, 1);
    setup.data.shuffle = true;
    auto const sets = setup.open();
    CHECK(sets.train->size() == 35);
    std::map<int, int> seen;
    int from_small = 0;
    for (int position = 0; position < 100; ++position) {
      int const id = ids_at(*sets.train, position)[0];
      ++seen[id];
      from_small += id < 5 ? 1 : 0;
      REQUIRE(std::abs(from_small - 0.6 * (position + 1)) <= 1);
    }
    CHECK(seen.size() == 26);
    for (auto const& [id, count] : seen) CHECK(count == (id < 5 ? 12 : id == 'x' ? 20 : 1));

    setup.data.train = mix(6, 2);
    CHECK(setup.open().fingerprint == sets.fingerprint);
    setup.data.train = mix(1, 1);
    CHECK(setup.open().fingerprint != sets.fingerprint);
    setup.data.valid = 0.2;
    setup.data.holds_out_end = true;
    CHECK(first_ids(*setup.open().valid) == Ints{4, 26, 27, 28, 29, 'x', 'x'});
  }

  TEST_CASE("a stream in file order goes on at the very next token under any length") {
    Jobs jobs;
    jobs.train_on_counting(201);
    jobs.start(8);
    CHECK(jobs.labels(5) == Jobs::counting(1, 41));
    SUBCASE("with a record") {}
    SUBCASE("from a checkpoint that has none") { jobs.stored.record = {}; }
    jobs.start(12);
    CHECK(jobs.labels(2) == Jobs::counting(41, 65));
    jobs.start(12);
    CHECK(jobs.labels(1) == Jobs::counting(65, 77));
    jobs.start(5);
    CHECK(jobs.labels(24) == Jobs::counting(77, 197));
    CHECK(jobs.drawn == jobs.sets.train->size());
    CHECK(jobs.labels(1) == Jobs::counting(1, 6));
  }

  TEST_CASE("a shuffled stream finishes its epoch in shorter windows, with no token twice") {
    Jobs jobs;
    jobs.setup.data.shuffle = true;
    jobs.train_on_counting(241);
    jobs.start(12);
    auto seen = jobs.labels(7);
    jobs.start(6);
    seen = sorted(seen, jobs.labels(3));
    jobs.start(2);
    CHECK(jobs.drawn == 51);
    CHECK(sorted(seen, jobs.labels(69)) == Jobs::counting(1, 241));
    CHECK(sorted(jobs.labels(120)) == Jobs::counting(1, 241));
    jobs.labels(60);
    jobs.start(24);
    CHECK(jobs.drawn == 25);
  }

  TEST_CASE("each part of a mix goes on where it was, whatever becomes of the others") {
    Jobs jobs;
    auto& data = jobs.setup.data;
    data.shuffle = true;
    auto const a = jobs.setup.dir.write("a.jsonl", numbered_rows(0, 30));
    auto const b = jobs.setup.dir.write("b.jsonl", numbered_rows(100, 30));
    auto const c = jobs.setup.dir.write("c.jsonl", numbered_rows(200, 30));
    data.train = Value::list({mix_part(a), mix_part(b)});
    auto const unbroken = first_ids(*jobs.setup.open().train);
    jobs.start();
    auto seen = jobs.firsts(7);
    jobs.start();
    seen = sorted(seen, jobs.firsts(13));
    CHECK(seen == sorted({unbroken.begin(), unbroken.begin() + 20}));
    SUBCASE("with a record") {}
    SUBCASE("from a checkpoint that has none") { jobs.stored.record = {}; }

    data.train = Value::list({mix_part(b, 3), mix_part(a)});
    jobs.start();
    CHECK(jobs.differences.find("b.jsonl had 50% of the examples, and has 75%") !=
          std::string::npos);
    seen = sorted(seen, jobs.firsts(20));
    data.train = Value::list({mix_part(c, 6), mix_part(b)});
    jobs.start();
    seen = sorted(seen, jobs.firsts(35));
    data.train = a.string();
    jobs.start();
    CHECK(jobs.drawn == 15);
    CHECK(
        sorted(seen, jobs.firsts(15)) ==
        sorted(sorted(Jobs::counting(0, 30), Jobs::counting(100, 130)), Jobs::counting(200, 230)));
  }

  TEST_CASE("a file that reads differently keeps its position, and another starts afresh") {
    Jobs jobs;
    auto const& dir = jobs.setup.dir;
    jobs.setup.data.train = dir.write("a.jsonl", numbered_rows(0, 10)).string();
    jobs.start();
    jobs.firsts(14);
    SUBCASE("with a record") {}
    SUBCASE("from a checkpoint that has none") { jobs.stored.record = {}; }
    dir.write("a.jsonl", numbered_rows(50, 12));
    jobs.start();
    CHECK(jobs.differences.find("read differently (10 examples then, 12 examples now)") !=
          std::string::npos);
    CHECK(jobs.drawn == 16);
    CHECK(jobs.firsts(1) == Ints{54});

    jobs.setup.data.train = dir.write("moved.jsonl", numbered_rows(50, 12)).string();
    jobs.start();
    CHECK(jobs.firsts(1) == Ints{55});
    jobs.setup.data.train = dir.write("other/moved.jsonl", numbered_rows(80, 12)).string();
    jobs.start();
    CHECK(jobs.drawn == 0);
    CHECK(jobs.firsts(1) == Ints{80});
  }
}

}  // namespace keel::test
