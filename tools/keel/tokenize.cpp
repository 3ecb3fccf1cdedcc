#include <fmt/core.h>

#include "command.hpp"
#include "data/dataset.hpp"
#include "data/files/array_file.hpp"
#include "data/sources/text_stream.hpp"

namespace keel {
namespace {

namespace fs = std::filesystem;

class Tokenize : public LocalCommand {
 public:
  std::vector<Argument> arguments() override {
    return {{"TOKENIZER", &tokenizer_, "bytes, chars, a tokenizer.json or a folder with one", true},
            {"FILE", &inputs_, "Plain text, or rows with a \"text\"", true},
            {"-o,--output", &output_, "Where the ids go, as one array", true, {}, "OUT.npy"},
            {"--ignore", &ignored_, "A field of the rows that may go unused", false, {}, "FIELD"}};
  }

  int run() override {
    auto const names = Value::list({inputs_.begin(), inputs_.end()});
    auto const files = find_data_files(names);
    check_paths(files);
    auto const tokenizer = choose_tokenizer({.train = names, .tokenizer = tokenizer_}, {});
    ElementType const type{'u', tokenizer.vocab_size() <= 1 << 16 ? 2 : 4};

    Staged staged(output_);
    auto out = File::create(staged.path());
    auto const start = std::ssize(npy_header(type, 0));
    std::int64_t count = 0;
    TextLayout const layout{.ignored = IgnoredFields(ignored_, IgnoredFields::Origin::options)};
    tokenize_files(files, tokenizer, layout, tokenizer.vocab_size(), [&](StreamPiece const& piece) {
      auto const bytes = pack_ids(piece.ids, type.bytes);
      out.write(start + count * type.bytes, bytes.data(), std::ssize(bytes));
      count += std::ssize(piece.ids);
    });
    if (count == 0) throw InputError({files.front()}, "has no text to tokenize.");
    out.write(0, npy_header(type, count).data(), start);
    out.sync();
    staged.commit();
    fmt::print("{}: {} tokens, uint{}\n", output_, count, 8 * type.bytes);
    return 0;
  }

 private:
  void check_paths(Paths const& files) const {
    auto const folder = fs::absolute(output_).parent_path();
    if (!fs::is_directory(folder)) throw InputError({folder}, "there is no such folder.");
    if (fs::exists(output_) && !fs::is_regular_file(output_)) {
      throw InputError({output_}, "is not a regular file. Name a .npy file to write.");
    }
    for (auto const& file : files) {
      if (kind_of(file) == FileKind::array)
        throw InputError({file}, "holds ids already, not text.");
      if (fs::exists(output_) && fs::equivalent(file, output_)) {
        throw InputError({output_}, "is one of the inputs. Name another file to write.");
      }
    }
  }

  std::string tokenizer_;
  std::vector<std::string> inputs_;
  std::string output_;
  std::vector<std::string> ignored_;
};

Registration<Tokenize> const tokenize_command{"tokenize",
                                              "Turn text into a .npy file of token ids"};

}  // namespace
}  // namespace keel
