#include <fmt/core.h>

#include "base/text_file.hpp"
#include "command.hpp"
#include "run/report/run_page.hpp"

namespace keel {
namespace {

class Report : public LocalCommand {
 public:
  std::vector<Argument> arguments() override {
    return {{"RUN_DIR", &folders_, "Run folders; several are drawn together", true},
            {.name = "-o,--output",
             .variable = &output_,
             .help = "The page to write; default: ./report.html",
             .value_name = "FILE"}};
  }

  int run() override {
    std::vector<RunRecord> runs;
    for (auto const& folder : folders_) runs.push_back(read_run_record(folder));
    write_text_file(output_, run_page(runs));
    fmt::print("{}\n", output_);
    return 0;
  }

 private:
  std::vector<std::string> folders_;
  std::string output_ = "report.html";
};

Registration<Report> const report_command{"report",
                                          "Draw runs' curves and profiles on one HTML page"};

}  // namespace
}  // namespace keel
