// A copy of a block of the arena that takes no memory of its own until it is written to. It is a
// private mapping of the block's pages, so writes to it never reach the block.
//
// Invariant: no one writes the block while a snapshot of it lives, since the pages that were not
// copied yet would show that. A snapshot holds the block's handle, so a writer can tell by its
// count.
#pragma once

#include <memory>
#include <span>

namespace tutti::detail {

// `block` must begin a block that `handle` keeps. Returns null if a plain copy would serve better.
std::shared_ptr<void> snapshot_of(std::span<std::byte> block, std::shared_ptr<const void> handle);

}  // namespace tutti::detail
