// Prefix trees of each sample's options, numbered across the batch.
// A node is a decoder input: `bos`, or a token of an option. An edge is a token that may follow its node.
#pragma once

#include <cstdint>
#include <vector>

#include "packing.h"

namespace mi_fast {

struct Tries {
  int32_t depth = 0;                  // Tokens in the longest option, with its `eos`.
  std::vector<int32_t> starts;        // [samples + 1]: each sample's first node, which is its root.
  std::vector<int64_t> node_tokens;   // [nodes]
  std::vector<int32_t> node_depths;   // [nodes]
  std::vector<int32_t> paths;         // [nodes, depth]: the root down to the node itself, then -1.
  std::vector<int64_t> first_edges;   // [nodes + 1]: a node's edges lie together, in the order of their tokens.
  std::vector<int64_t> edge_nodes;    // [edges]
  std::vector<int64_t> edge_tokens;   // [edges]
  std::vector<int64_t> edge_children; // [edges]: -1 for `eos`.
  std::vector<int64_t> option_edges;  // [options, depth], then -1.
};

// Every option ends in `eos` and holds no other, so one option may be a prefix of another, or equal to it.
Tries build_tries(const std::vector<Sequences>& options_of_samples, int32_t bos, int32_t eos);

}  // namespace mi_fast
