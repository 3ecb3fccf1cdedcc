#pragma once

#include "store/gguf_file.hpp"
#include "store/hub_export.hpp"

namespace keel {

/// Writes one file for llama.cpp, a few MiB at a time, with matrices of `type`. Refuses a model
/// that would answer differently there.
void export_gguf(TrainedModel const& model, Catalog const& catalog, ExportSettings const& settings,
                 GgufType type, std::filesystem::path const& out);

}  // namespace keel
