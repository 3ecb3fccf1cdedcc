#include <doctest/doctest.h>

#include <atomic>
#include <future>
#include <set>

#include "../../support/refusal.hpp"
#include "data/sources/cache_folder.hpp"
#include "data/sources/corpus_cache.hpp"
#include "source_samples.hpp"

namespace keel::test {
namespace {

namespace fs = std::filesystem;

std::int64_t files_in(fs::path const& folder) {
  std::error_code absent;
  return std::distance(fs::directory_iterator(folder, absent), {});
}

bool is_private(fs::path const& path) {
  return (fs::status(path).permissions() & ~fs::perms::owner_all) == fs::perms::none;
}

/// A cache whose corpora are their sources' bytes.
struct Copier {
  Corpus obtain(fs::path const& source, std::string const& settings = "") {
    return obtain_corpus(cache, {{source}, settings, 0, [&](Corpus& corpus) {
                                   ++builds;
                                   auto const bytes = read_file(source);
                                   if (bytes == "bad") throw InputError("bad row");
                                   corpus.words.append(bytes.data(), std::ssize(bytes));
                                 }});
  }
  std::int64_t entries() const { return files_in(cache / "corpora"); }

  TempDir dir;
  fs::path cache = dir / "cache";
  std::atomic<int> builds = 0;
};

}  // namespace

TEST_SUITE("data.cache") {
  TEST_CASE("a corpus is built once, and again when it is damaged or its source changes") {
    Copier copier;
    auto const source = copier.dir.write("source", "words");
    auto const obtain = [&] { return copier.obtain(source).words.size(); };
    auto other = std::async(std::launch::async, obtain);
    CHECK(obtain() == 5);
    CHECK(other.get() == 5);
    CHECK(copier.builds == 1);
    fs::resize_file(fs::directory_iterator(copier.cache / "corpora")->path() / "words", 2);
    CHECK(obtain() == 5);
    CHECK(copier.builds == 2);
    copier.dir.write("source", "bad");
    check_refused(obtain, "bad row");
    CHECK(copier.entries() == 1);
    CHECK(files_in(copier.cache / "corpus-index/jobs") == 0);
  }

  TEST_CASE("one content has one entry") {
    Copier copier;
    auto const source = copier.dir.write("source", "words");
    copier.obtain(source);
    fs::last_write_time(source, fs::last_write_time(source) - std::chrono::hours(1));
    copier.obtain(source);
    copier.obtain(copier.dir.write("copy", "words"));
    CHECK(copier.builds == 1);
    copier.obtain(source, "settings that make no difference");
    CHECK(copier.builds == 2);
    CHECK(copier.entries() == 1);
  }

  TEST_CASE("an entry that a job did not see coming stays in place") {
    Copier copier;
    auto const source = copier.dir.write("source", "words");
    copier.obtain(source);
    auto const words = fs::directory_iterator(copier.cache / "corpora")->path() / "words";
    fs::create_hard_link(words, copier.dir / "first");
    fs::remove_all(copier.cache / "corpus-index/links");
    CHECK(copier.obtain(source).words.size() == 5);
    CHECK(fs::equivalent(words, copier.dir / "first"));
  }

  TEST_CASE("only its owner can read the cache, even one that was open before") {
    Copier copier;
    copier.obtain(copier.dir.write("source", "words"));
    CHECK(is_private(copier.cache));
    CHECK(is_private(copier.cache / "corpus-index"));
    for (auto const& entry : fs::recursive_directory_iterator(copier.cache / "corpora"))
      CHECK(is_private(entry));

    DataSetup setup;
    auto const corpora = setup.dir.write("cache/corpora/own.txt", "").parent_path();
    fs::permissions(corpora, fs::perms::all);
    setup.open("small.txt", "too small for the cache");
    CHECK(!is_private(corpora));
    setup.dir.write(corpora / std::string(32, '0') / "receipt", "");
    setup.open();
    CHECK(is_private(corpora));
  }

  TEST_CASE("beyond its limit the cache drops what was used longest ago, unless a job has it") {
    Copier copier;
    auto const source = [&](char letter) { return copier.dir / std::string(1, letter); };
    for (char const letter : std::string("abcd")) {
      copier.obtain(copier.dir.write(source(letter), std::string(10'000, letter)));
      for (auto const& entry : fs::directory_iterator(copier.cache / "corpora"))
        fs::last_write_time(entry, fs::last_write_time(entry) - std::chrono::minutes(1));
    }
    // Under another name, the folder is another job's.
    auto const trim = [&](std::int64_t limit) {
      auto const job = CacheFolder::at(copier.cache / ".");
      job->new_workspace();
      job->trim(limit);
    };
    copier.obtain(source('a'));
    trim(25'000);
    CHECK(copier.entries() == 2);
    copier.obtain(source('a'));
    auto const held = copier.obtain(source('d'));
    CHECK(copier.builds == 4);
    trim(0);
    CHECK(copier.entries() == 1);
    copier.obtain(source('d'));
    CHECK(copier.builds == 4);
  }

  TEST_CASE("what a killed job was building is removed, but not what one elsewhere may be") {
    Copier copier;
    auto const jobs = copier.cache / "corpus-index/jobs";
    auto const held = copier.obtain(copier.dir.write("source", "words"));
    auto const own = fs::directory_iterator(jobs)->path();
    auto const killed = own.string() + "0";
    for (auto const& job : {fs::path(killed), jobs / "elsewhere@1"}) {
      copier.dir.write(job / "lock", "");
      copier.dir.write(job / "1/words", "half");
    }
    CacheFolder::at(copier.cache / ".")->new_workspace();
    CHECK(!fs::exists(killed));
    CHECK(fs::exists(own));
    CHECK(fs::exists(jobs / "elsewhere@1/1/words"));
  }

  TEST_CASE("opening data applies data.cache_limit") {
    DataSetup setup;
    setup.data.cache_limit = 5'000'000;
    for (char const letter : std::string("abc"))
      setup.open("a.txt", std::string(2'200'000, letter));
    CHECK(files_in(setup.data.cache / "corpora") == 2);
  }

  TEST_CASE("a small file that grows large goes to the cache") {
    TempDir const dir;
    std::string const block(1 << 20, 'x');
    auto const room = Blob::room_in_memory();
    auto const corpus = obtain_corpus(
        dir / "cache",
        {.sources = {dir.write("packed", "x")}, .settings = "", .build = [&](Corpus& into) {
           for (int i = 0; i < 9; ++i) into.words.append(block.data(), 1 << 20);
         }});
    CHECK(corpus.words.size() == 9 << 20);
    CHECK(Blob::room_in_memory() == room);
  }

  TEST_CASE("the parts of a large mix share a few descriptors") {
    DataSetup setup;
    Value::List parts;
    for (int part = 0; part < 200; ++part) {
      auto const own = bytes_of(std::vector<std::uint16_t>(7, part));
      parts.push_back(mix_part(setup.dir.write(std::to_string(part) + ".bin", own)));
    }
    setup.data.train = Value::list(parts);
    auto const open_before = files_in("/proc/self/fd");
    auto const sets = setup.open();
    CHECK(files_in("/proc/self/fd") - open_before <= 64);
    auto const firsts = first_ids(*sets.train);
    CHECK(std::set(firsts.begin(), firsts.end()).size() == 200);
    CHECK(sets.lengths.size() == 24);
  }
}

}  // namespace keel::test
