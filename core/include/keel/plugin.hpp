#pragma once

#include <keel/layout.hpp>
#include <keel/objective.hpp>
#include <keel/op.hpp>
#include <keel/optimizer.hpp>
#include <keel/recompute.hpp>
#include <keel/registry.hpp>
#include <keel/reward.hpp>
#include <keel/stamp.hpp>
#include <keel/transform.hpp>

/// Begins the function that Keel calls when it loads the plugin. Use it once, outside any
/// namespace:
///
///     KEEL_PLUGIN(registry) { registry.add(keel::LayoutDef{...}); }
///
/// It may be called more than once in a process, each time with a new registry.
// NOLINTBEGIN(bugprone-macro-parentheses): the argument is a parameter's name.
#define KEEL_PLUGIN(registry)         \
  KEEL_STAMP_NOTE(keel_plugin_stamp); \
  extern "C" __attribute__((visibility("default"))) void keel_plugin(::keel::Registry& registry)
// NOLINTEND(bugprone-macro-parentheses)
