#include "data/sources/corpus_cache.hpp"

#include <fmt/core.h>
#include <sys/stat.h>

#include <system_error>

#include "base/checksum.hpp"
#include "base/stop_request.hpp"
#include "data/files/file_format.hpp"
#include "data/sources/cache_folder.hpp"

namespace keel {
namespace {

namespace fs = std::filesystem;

/// Raise this when the same files and settings would give another corpus.
constexpr int cache_version = 3;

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

std::string hashed(std::string const& text) {
  auto const hash = XXH3_128bits(text.data(), text.size());
  return fmt::format("{:016x}{:016x}", hash.high64, hash.low64);
}

/// Unlike the time of modification, the time of change cannot be put back.
std::string stamp_in_key(fs::path const& source) {
  auto const status = status_of(source);
  return fmt::format("{} {} {}.{} {}.{}", fs::canonical(source).string(), status.st_size,
                     status.st_mtim.tv_sec, status.st_mtim.tv_nsec, status.st_ctim.tv_sec,
                     status.st_ctim.tv_nsec);
}

std::string contents_in_key(fs::path const& path) {
  constexpr std::int64_t bytes_at_once = 1 << 18;
  auto const file = File::open(path);
  auto const size = file.size();
  Checksum sum;
  for (std::int64_t at = 0; at < size; at += bytes_at_once) {
    heed_stop_request();
    auto const block = file.read(at, std::min(bytes_at_once, size - at));
    sum.add(block.data(), block.size());
  }
  return fmt::format("{} {:x}", size, sum.value());
}

std::string key_of(CorpusRecipe const& recipe, std::string (*describe_file)(fs::path const&)) {
  auto key = hashed(fmt::format("{} {} {}", cache_version, sizeof(Receipt), recipe.settings));
  for (auto const& source : recipe.sources) {
    key = hashed(
        fmt::format("{} {} {}", key, static_cast<int>(format_of(source)), describe_file(source)));
  }
  return key;
}

void build_into(Corpus& corpus, CorpusRecipe const& recipe) {
  recipe.build(corpus);
  corpus.words.finish();
  corpus.starts.finish();
}

std::optional<Corpus> build_in_memory(CorpusRecipe const& recipe) {
  std::int64_t bytes = 0;
  for (auto const& source : recipe.sources) bytes += status_of(source).st_size;
  if (bytes > recipe.small_bytes || (!recipe.only_checks && bytes > Blob::room_in_memory()))
    return std::nullopt;
  try {
    Corpus corpus;
    build_into(corpus, recipe);
    return corpus;
  } catch (Blob::OutOfRoom const&) {
    return std::nullopt;  // a packed file, or the last of many small ones
  }
}

File create_private(fs::path const& path) {
  auto file = File::create(path);
  std::error_code no_modes;
  fs::permissions(path, fs::perms::owner_read | fs::perms::owner_write, no_modes);
  return file;
}

class Entries {
 public:
  explicit Entries(fs::path const& cache) : cache_(CacheFolder::at(cache)) {}

  std::optional<Corpus> find(std::string const& key) const {
    auto const name = cache_->linked(key);
    return name ? open(*name) : std::nullopt;
  }

  Corpus find_or_build(CorpusRecipe const& recipe, std::string const& by_stamps) const {
    CacheFolder::Turn const turn(*cache_, by_stamps);
    if (auto corpus = find(by_stamps)) return std::move(*corpus);
    auto const by_contents = recipe.only_checks ? by_stamps : key_of(recipe, contents_in_key);
    auto name = cache_->linked(by_contents).value_or("");
    auto corpus = name.empty() ? std::nullopt : open(name);
    if (!corpus) {
      auto const workspace = cache_->new_workspace();
      name = build(workspace, recipe);
      corpus = put_in_place(workspace, name);
    }
    // A file that was written to meanwhile may not be what either key says.
    if (key_of(recipe, stamp_in_key) == by_stamps) {
      cache_->link(by_contents, name);
      cache_->link(by_stamps, name);
    }
    return std::move(corpus).value();
  }

 private:
  /// Nothing if the entry is missing or damaged.
  std::optional<Corpus> open(std::string const& name) const {
    auto const entry = cache_->claim(name);
    try {
      Receipt receipt;
      File::open(entry / "receipt").read(0, &receipt, sizeof receipt);
      Corpus corpus{Blob::reading(File::open(entry / "words"), cache_),
                    Blob::reading(File::open(entry / "starts"), cache_), receipt.facts};
      bool const is_whole =
          corpus.words.size() == receipt.word_bytes && corpus.starts.size() == receipt.start_bytes;
      return is_whole ? std::optional(std::move(corpus)) : std::nullopt;
    } catch (InputError const&) {
      return std::nullopt;
    }
  }

  /// Returns the entry's name.
  static std::string build(fs::path const& workspace, CorpusRecipe const& recipe) {
    try {
      Corpus corpus{Blob::writing(create_private(workspace / "words")),
                    Blob::writing(create_private(workspace / "starts")),
                    {}};
      build_into(corpus, recipe);
      Receipt const receipt{corpus.facts, corpus.words.size(), corpus.starts.size()};
      auto file = create_private(workspace / "receipt");
      file.write(0, &receipt, sizeof receipt);
      file.sync();
    } catch (...) {
      std::error_code ignored;
      fs::remove_all(workspace, ignored);
      throw;
    }
    return hashed(contents_in_key(workspace / "words") + contents_in_key(workspace / "starts") +
                  contents_in_key(workspace / "receipt"));
  }

  /// The file server decides whether the entry is there already, since a look may be out of date.
  /// Only a damaged one is replaced: another host may be reading a sound one.
  Corpus put_in_place(fs::path const& workspace, std::string const& name) const {
    auto const entry = cache_->claim(name);
    std::error_code is_there;
    fs::rename(workspace, entry, is_there);
    auto corpus = open(name);
    if (!corpus) {
      auto const damaged = cache_->new_workspace();
      fs::rename(entry, damaged, is_there);
      fs::remove_all(damaged);
      fs::rename(workspace, entry, is_there);
      corpus = open(name);
    }
    fs::remove_all(workspace);
    if (corpus) return std::move(*corpus);
    throw std::system_error(is_there ? is_there : std::make_error_code(std::errc::io_error));
  }

  std::shared_ptr<CacheFolder> cache_;
};

}  // namespace

std::optional<Corpus> find_corpus(fs::path const& cache, CorpusRecipe const& recipe) {
  return Entries(cache).find(key_of(recipe, stamp_in_key));
}

Corpus obtain_corpus(fs::path const& cache, CorpusRecipe const& recipe) {
  Entries const entries(cache);
  auto const key = key_of(recipe, stamp_in_key);
  if (auto corpus = entries.find(key)) return std::move(*corpus);
  if (auto corpus = build_in_memory(recipe)) return std::move(*corpus);
  try {
    return entries.find_or_build(recipe, key);
  } catch (std::system_error const& error) {
    throw std::runtime_error(fmt::format(
        "cannot fill the cache in {}: {}. Set data.cache to a writable folder with enough room.",
        cache.string(), error.code().message()));
  }
}

}  // namespace keel
