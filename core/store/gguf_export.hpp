#pragma once

#include "store/gguf_file.hpp"
#include "store/hub_export.hpp"

namespace keel {

struct GgufSettings {
  GgufType type = GgufType::f32;  // of matrices
  bool text_is_nfc = false;       // the user's word, since llama.cpp normalises no text
};

/// Writes one file for llama.cpp, a few MiB at a time. Refuses a model that would answer
/// differently there.
void export_gguf(TrainedModel const& model, Catalog const& catalog, ExportSettings const& settings,
                 GgufSettings const& gguf, std::filesystem::path const& out);

}  // namespace keel
