#pragma once

#include <filesystem>
#include <string>

#include "run/experiment/evaluation.hpp"
#include "run/train/log_file.hpp"

namespace keel {

/// A new TensorBoard event file. It tells readers to drop what earlier files of the folder say
/// about `first_step` and later steps, since a resumed run does those again.
class EventFile {
 public:
  EventFile(std::filesystem::path const& folder, std::int64_t first_step);

  void add(std::int64_t step, Figures const& scalars);
  void flush() { file_.flush(); }

 private:
  LogFile file_;
};

/// The bytes that stand in an event file for the scalars of one step.
std::string scalar_record(double unix_seconds, std::int64_t step, Figures const& scalars);

}  // namespace keel
