#include "data/files/data_files.hpp"

#include <fmt/core.h>
#include <fnmatch.h>

#include <algorithm>
#include <set>

#include "base/file.hpp"
#include "base/values.hpp"
#include "data/files/file_format.hpp"

namespace keel {
namespace {

namespace fs = std::filesystem;

bool is_there(fs::path const& path) {
  std::error_code ignored;
  return fs::exists(path, ignored);
}

bool is_folder(fs::path const& path) {
  std::error_code ignored;
  return fs::is_directory(path, ignored);
}

bool is_glob(std::string const& name) { return name.find_first_of("*?[") != std::string::npos; }

/// Whether a match is there at all. One that cannot be reached must not be left out in silence.
bool is_reachable(fs::path const& path) {
  std::error_code error;
  if (fs::exists(path, error)) return true;
  if (std::error_code ignored; fs::is_symlink(path, ignored)) {
    throw InputError({path}, fmt::format("is a link to {}, which cannot be reached. Mend or remove "
                                         "the link, or narrow the pattern.",
                                         fs::read_symlink(path).string()));
  }
  if (error) throw InputError({path}, fmt::format("cannot be read: {}.", error.message()));
  return false;
}

fs::directory_iterator entries_of(fs::path const& folder) {
  if (!is_folder(folder)) return {};
  std::error_code error;
  fs::directory_iterator entries(folder, error);
  if (!error) return entries;
  throw InputError({folder}, fmt::format("cannot be listed: {}. Make it readable, or narrow the "
                                         "pattern.",
                                         error.message()));
}

/// A part that exists as it is written stands for itself, brackets and all.
void expand(fs::path const& base, fs::path::iterator part, fs::path::iterator const& end,
            std::set<fs::path>& found) {
  if (!base.empty() && !is_reachable(base)) return;
  if (part == end) {
    if (!is_folder(base)) found.insert(base);
    return;
  }
  if (!is_glob(*part) || is_there(base / *part)) {
    return expand(base / *part, std::next(part), end, found);
  }
  bool const any_depth = *part == "**";
  if (any_depth) expand(base, std::next(part), end, found);
  std::error_code ignored;
  for (auto const& entry : entries_of(base.empty() ? "." : base)) {
    auto const name = entry.path().filename();
    if (fnmatch(part->c_str(), name.c_str(), FNM_PERIOD) != 0) continue;
    bool const descend = any_depth && is_folder(entry) && !entry.is_symlink(ignored);
    expand(base / name, descend ? part : std::next(part), end, found);
  }
}

void refuse_packed(fs::path const& path) {
  auto const format = format_of(path);
  // Ids may start with any bytes, so only the name can tell.
  bool const is_read_in_place = format == FileFormat::array || format == FileFormat::parquet;
  if (is_read_in_place && format_of(fs::path("file") += path.extension()) != format) {
    throw InputError({path.string()},
                     "is read in place, and so cannot be packed. Unpack it first.");
  }
  if (is_read_in_place) return;
  auto const file = File::open(path);
  auto const start = file.read(0, std::min<std::int64_t>(file.size(), 6));
  if (start.starts_with("PAR1\x15")) {
    throw InputError({path.string()}, "is in the Parquet format. Give it the extension .parquet.");
  }
  std::pair<char const*, char const*> const formats[] = {{"PK\x03\x04", "zip or Excel"},
                                                         {"\xD0\xCF\x11\xE0", "Excel"},
                                                         {"\xFF\xFF\xFF\xFF", "Arrow"},
                                                         {"ARROW1", "Arrow"}};
  for (auto const& [magic, name] : formats) {
    if (!start.starts_with(magic)) continue;
    throw InputError(
        {path.string()},
        fmt::format("is in the {} format. Save it as text, JSON Lines, CSV or Parquet; "
                    "the first three may be packed with gzip, zstd, xz or bzip2.",
                    name));
  }
  if (path.stem().extension() == ".tar" || path.extension() == ".tgz") {
    throw InputError({path.string()}, "is an archive. Unpack it, and name the files in it.");
  }
}

void add_files(Value const& name, Paths& files) {
  fs::path const path = name.text();
  std::set<fs::path> found;
  expand({}, path.begin(), path.end(), found);
  if (found.empty() && is_there(name.text() + ".idx")) found.insert(name.text() + ".idx");
  if (found.empty()) {
    auto const problem = is_folder(path) ? "{0} is a folder. Name the files in it, as in {0}/*.txt."
                         : is_glob(path) ? "no file matches {}."
                                         : "the file {} does not exist.";
    throw InputError(name.position(), fmt::format(fmt::runtime(problem), name.text()));
  }
  for (auto file : found) {
    if (file.extension() == ".idx" && found.contains(file.replace_extension(".bin"))) continue;
    refuse_packed(file);
    files.push_back(std::move(file));
  }
}

}  // namespace

FileKind kind_of(fs::path const& file) {
  auto const format = format_of(file);
  if (format == FileFormat::text) return FileKind::text;
  return format == FileFormat::array ? FileKind::array : FileKind::rows;
}

Paths find_data_files(Value const& names) {
  Paths files;
  for (auto const& name : items_of(names)) add_files(name, files);
  if (files.empty()) throw InputError(names.position(), "the list of files is empty.");
  return files;
}

}  // namespace keel
