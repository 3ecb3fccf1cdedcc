#include "data/sources/corpus_cache.hpp"

#include <fmt/core.h>
#include <sys/stat.h>
#include <xxhash.h>

#include <new>
#include <system_error>

namespace keel {
namespace {

namespace fs = std::filesystem;

/// Raise this when the same files and settings would give another corpus.
constexpr int cache_version = 2;

struct Receipt {
  Corpus::Facts facts;
  std::int64_t word_bytes = 0;
  std::int64_t start_bytes = 0;
};

struct stat status_of(fs::path const& path) {
  struct stat status {};
  if (::stat(path.c_str(), &status) != 0) File::open(path);  // says why
  return status;
}

/// Reading a corpus to hash it would cost what the cache saves. Unlike the time of modification,
/// the time of change cannot be put back.
std::string entry_name(CorpusRecipe const& recipe) {
  auto key = fmt::format("{}\n{}\n", cache_version, recipe.settings);
  for (auto const& source : recipe.sources) {
    auto const status = status_of(source);
    key += fmt::format("{} {} {} {}.{} {}.{}\n", fs::canonical(source).string(),
                       static_cast<int>(kind_of(source)), status.st_size, status.st_mtim.tv_sec,
                       status.st_mtim.tv_nsec, status.st_ctim.tv_sec, status.st_ctim.tv_nsec);
  }
  auto const hash = XXH3_128bits(key.data(), key.size());
  return fmt::format("{:016x}{:016x}", hash.high64, hash.low64);
}

std::optional<Corpus> open_entry(fs::path const& entry) {
  try {
    Receipt receipt;
    File::open(entry / "receipt").read(0, &receipt, sizeof receipt);
    Corpus corpus{Blob(File::open(entry / "words")), Blob(File::open(entry / "starts")),
                  receipt.facts};
    if (corpus.words.size() == receipt.word_bytes && corpus.starts.size() == receipt.start_bytes) {
      return corpus;
    }
  } catch (InputError const&) {
    // A missing or damaged entry is built again.
  }
  return std::nullopt;
}

void build_into(Corpus& corpus, CorpusRecipe const& recipe) {
  recipe.build(corpus);
  corpus.words.finish();
  corpus.starts.finish();
}

/// Held while an entry is built. Whoever gets it later finds the entry, or the same fault.
class EntryLock {
 public:
  explicit EntryLock(fs::path const& entry) : file_(File::create(entry.string() + ".lock")) {
    if (file_.lock() == File::Lock::held) Staged::remove_leftovers(entry);
  }
  ~EntryLock() {
    std::error_code ignored;
    fs::remove(file_.path(), ignored);
  }

 private:
  File file_;
};

Corpus build_entry(fs::path const& entry, CorpusRecipe const& recipe) {
  fs::create_directories(entry.parent_path());
  EntryLock const lock(entry);
  if (auto corpus = open_entry(entry)) return std::move(*corpus);
  Staged staged(entry);
  fs::create_directory(staged.path());
  Corpus corpus{Blob(File::create(staged.path() / "words")),
                Blob(File::create(staged.path() / "starts")),
                {}};
  build_into(corpus, recipe);
  Receipt const receipt{corpus.facts, corpus.words.size(), corpus.starts.size()};
  write_whole_file(staged.path() / "receipt",
                   {reinterpret_cast<char const*>(&receipt), sizeof receipt});
  // Where the file system has no locks, another process may have been quicker.
  if (auto other = open_entry(entry)) return std::move(*other);
  fs::remove_all(entry);
  staged.commit();
  return corpus;
}

}  // namespace

Corpus obtain_corpus(fs::path const& cache, CorpusRecipe const& recipe) {
  std::int64_t bytes = 0;
  for (auto const& source : recipe.sources) bytes += status_of(source).st_size;
  if (bytes <= recipe.small_bytes) {
    Corpus corpus;
    build_into(corpus, recipe);
    return corpus;
  }
  auto const entry = cache / "corpora" / entry_name(recipe);
  if (auto corpus = open_entry(entry)) return std::move(*corpus);
  try {
    return build_entry(entry, recipe);
  } catch (std::system_error const& error) {
    throw std::runtime_error(fmt::format(
        "cannot fill the cache in {}: {}. Set data.cache to a writable folder with enough room.",
        cache.string(), error.code().message()));
  }
}

}  // namespace keel
