#include "cache/state_pool.h"

#include <utility>

namespace outrider {

std::optional<int> StatePool::take(Worth worth) {
  if (empty_.empty() && std::ssize(states_) < total_) {
    empty_.push_back(static_cast<int>(states_.size()));
    states_.emplace_back();
  }
  if (empty_.empty()) {
    std::list<int>& snapshots = idle(idle(Worth::kMinor).empty() ? worth : Worth::kMinor);
    if (snapshots.empty()) return {};
    empty_.push_back(snapshots.front());
    snapshots.pop_front();
    PrefixTree::Node* node = std::exchange(states_[empty_.back()], {}).node;
    node->state.reset();
    prefixes_.release(node);
  }
  const int state = empty_.back();
  empty_.pop_back();
  ++held_;
  return state;
}

void StatePool::release(int state) {
  --held_;
  empty_.push_back(state);
}

void StatePool::publish(int state, PrefixTree::Node& node, Worth worth) {
  if (node.state) {
    if (worth == Worth::kMajor) renew(*node.state, worth);
    return release(state);
  }
  --held_;
  node.state = state;
  PrefixTree::hold(&node);
  states_[state] = {&node, worth, false, idle(worth).insert(idle(worth).end(), state)};
}

void StatePool::use(const PrefixTree::Node& node) {
  states_[node.state.value()].is_used = true;
  renew(node.state.value(), Worth::kMajor);
}

void StatePool::demote(const PrefixTree::Node& node) {
  if (node.state && !states_[*node.state].is_used) renew(*node.state, Worth::kMinor);
}

void StatePool::pin(int state) {
  states_[state].is_pinned = true;
  idle(states_[state].worth).erase(states_[state].idle);
  ++held_;
}

void StatePool::unpin(int state) {
  State& own = states_[state];
  own.is_pinned = false;
  own.idle = idle(own.worth).insert(idle(own.worth).end(), state);
  --held_;
}

void StatePool::renew(int state, Worth worth) {
  if (states_[state].is_pinned) {
    states_[state].worth = worth;
    return;
  }
  idle(worth).splice(idle(worth).end(), idle(std::exchange(states_[state].worth, worth)), states_[state].idle);
}

}  // namespace outrider
