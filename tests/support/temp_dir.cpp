#include "temp_dir.hpp"

#include <cstdlib>
#include <fstream>
#include <sstream>
#include <stdexcept>

namespace keel::test {

namespace fs = std::filesystem;

TempDir::TempDir() {
  auto name = (fs::temp_directory_path() / "keel-test-XXXXXX").string();
  if (mkdtemp(name.data()) == nullptr) throw std::runtime_error("cannot make " + name);
  path_ = fs::canonical(name);
}

TempDir::~TempDir() {
  std::error_code ignored;
  fs::remove_all(path_, ignored);
}

fs::path TempDir::write(fs::path const& name, std::string_view contents) const {
  auto file = path_ / name;
  fs::create_directories(file.parent_path());
  std::ofstream stream(file, std::ios::binary);
  if (!(stream << contents).flush()) throw std::runtime_error("cannot write " + file.string());
  return file;
}

std::string read_file(fs::path const& file) {
  std::ifstream stream(file, std::ios::binary);
  if (!stream) throw std::runtime_error("cannot read " + file.string());
  std::ostringstream contents;
  contents << stream.rdbuf();
  return contents.str();
}

// The compiler is given this file's path relative to the build folder.
fs::path source_dir() {
  return fs::weakly_canonical(build_dir() / __FILE__).parent_path().parent_path().parent_path();
}

fs::path build_dir() { return fs::canonical("/proc/self/exe").parent_path().parent_path(); }

}  // namespace keel::test
