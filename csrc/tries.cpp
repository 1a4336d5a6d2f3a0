#include "tries.h"

#include <algorithm>
#include <map>
#include <stdexcept>

namespace mi_fast {
namespace {

struct Edge {
  int32_t child = -1;
  int64_t number = -1;
};

size_t checked_depth(const std::vector<Sequences>& options_of_samples, int32_t eos) {
  size_t depth = 0;
  for (const auto& options : options_of_samples) {
    if (options.empty()) throw std::invalid_argument("each sample needs an option");
    for (const auto& option : options) {
      if (option.empty() || std::find(option.begin(), option.end(), eos) != option.end() - 1)
        throw std::invalid_argument("an option must end in eos and hold no other");
      depth = std::max(depth, option.size());
    }
  }
  return depth;
}

}  // namespace

Tries build_tries(const std::vector<Sequences>& options_of_samples, int32_t bos, int32_t eos) {
  const size_t depth = checked_depth(options_of_samples, eos);
  Tries tries;
  tries.depth = static_cast<int32_t>(depth);
  std::map<std::pair<int32_t, int32_t>, Edge> edges;  // By node, then token.
  std::vector<const Edge*> option_edges;

  const auto add_node = [&](int32_t token, int32_t parent) {
    const auto node = static_cast<int32_t>(tries.node_tokens.size());
    const int32_t level = parent < 0 ? 0 : tries.node_depths[parent] + 1;
    tries.node_tokens.push_back(token);
    tries.node_depths.push_back(level);
    tries.paths.resize(tries.paths.size() + depth, -1);
    if (parent >= 0) std::copy_n(&tries.paths[parent * depth], level, &tries.paths[node * depth]);
    tries.paths[node * depth + level] = node;
    return node;
  };

  for (const auto& options : options_of_samples) {
    const int32_t root = add_node(bos, -1);
    tries.starts.push_back(root);
    for (const auto& option : options) {
      int32_t node = root;
      for (const int32_t token : option) {
        Edge& edge = edges[{node, token}];
        if (token != eos && edge.child < 0) edge.child = add_node(token, node);
        option_edges.push_back(&edge);
        node = edge.child;
      }
      option_edges.resize(option_edges.size() + depth - option.size(), nullptr);
    }
  }
  tries.starts.push_back(static_cast<int32_t>(tries.node_tokens.size()));

  tries.first_edges.assign(tries.node_tokens.size() + 1, 0);
  for (auto& [key, edge] : edges) {
    edge.number = static_cast<int64_t>(tries.edge_nodes.size());
    tries.edge_nodes.push_back(key.first);
    tries.edge_tokens.push_back(key.second);
    tries.edge_children.push_back(edge.child);
    tries.first_edges[key.first + 1] = edge.number + 1;  // Every node has an edge, so every entry gets written.
  }
  for (const Edge* edge : option_edges) tries.option_edges.push_back(edge ? edge->number : -1);
  return tries;
}

}  // namespace mi_fast
