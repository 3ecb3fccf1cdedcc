#pragma once

#include <string>
#include <vector>

#include "../support/temp_dir.hpp"
#include "data/tokenizer/tokenizer.hpp"

namespace keel::test {

inline std::string seed_file(std::string const& name) {
  return read_file(source_dir() / "tests/fuzz/seeds" / name);
}

inline Tokenizer small_tokenizer(std::string const& name, FileSet files = {}) {
  files["tokenizer.json"] = seed_file(name + ".json");
  return Tokenizer::from_files(files, "tokenizer.json");
}

inline std::string replaced(std::string text, std::string const& from, std::string const& to) {
  for (auto at = text.find(from); at != std::string::npos; at = text.find(from, at + to.size())) {
    text.replace(at, from.size(), to);
  }
  return text;
}

template <class T>
std::string bytes_of(std::vector<T> const& values) {
  return {reinterpret_cast<char const*>(values.data()), values.size() * sizeof(T)};
}

}  // namespace keel::test
