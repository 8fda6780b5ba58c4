#include "engine/scheduling/request_groups.h"

#include <algorithm>

namespace outrider {

int RequestGroup::pending_prompt_rows() const {
  int rows = 0;
  for (const auto& sequence : running) rows += sequence->is_decoding() ? 0 : sequence->pending();
  return rows;
}

std::vector<RequestGroup*> RequestGroups::all() {
  std::vector<RequestGroup*> groups;
  groups.reserve(groups_.size());
  for (auto& [key, group] : groups_) groups.push_back(&group);
  return groups;
}

void RequestGroups::add(std::unique_ptr<Sequence> sequence, int cached) {
  const Submission& request = *sequence->request;
  RequestGroup& group =
      groups_.try_emplace({request.priority, request.group}, RequestGroup{request.priority, request.group})
          .first->second;
  // A beam search counts for its width from the start, however often it forks.
  group.sequences += !request.beams ? 1 : sequence->index == 0 ? request.rules.params.candidates() : 0;
  // The further samples are expected to find their prompt in the cache.
  if (sequence->index == 0) sequence->charged = request.prompt_size - cached;
  group.prompt_tokens += sequence->charged;
  newest_ = std::max(newest_, request.id);
  group.waiting.insert(std::move(sequence));
  ++waiting_;
  refile(group, group.turn);
}

void RequestGroups::run_next(RequestGroup& group) {
  const Sequence& sequence = group.next();
  if (!sequence.reply.has_started()) group.prompt_tokens += sequence.pending() - sequence.charged;
  group.adapter_turn = newest_ + 1;
  group.running.insert(group.waiting.extract(group.waiting.begin()));
  ++running_;
  --waiting_;
  refile(group, group.turn);
}

Sequence& RequestGroups::stop_last(RequestGroup& group) {
  Sequence& sequence = **group.waiting.insert(group.running.extract(std::prev(group.running.end()))).position;
  --running_;
  ++waiting_;
  refile(group, group.turn);
  return sequence;
}

std::vector<std::unique_ptr<Sequence>> RequestGroups::remove(const std::function<bool(const Sequence&)>& matches,
                                                             bool waiting_too) {
  std::vector<std::unique_ptr<Sequence>> removed;
  const auto sweep = [&](RequestGroup::Queue& queue, int& count) {
    for (auto next = queue.begin(); next != queue.end();) {
      const auto current = next++;
      if (!matches(**current)) continue;
      removed.push_back(std::move(queue.extract(current).value()));
      --count;
    }
  };
  for (RequestGroup* group : waiting_too ? all() : members_of(active_)) {
    const std::size_t before = removed.size();
    sweep(group->running, running_);
    const bool lines_up = removed.size() > before && group->running.empty();
    if (waiting_too) sweep(group->waiting, waiting_);
    if (removed.size() > before) refile(*group, lines_up ? newest_ + 1 : group->turn);
  }
  return removed;
}

void RequestGroups::refile(RequestGroup& group, RequestId turn) {
  for (List* list : {&active_, &short_line_, &long_line_}) list->erase({group.priority, group.turn, group.id});
  group.turn = turn;
  const std::tuple key{group.priority, turn, group.id};
  if (!group.running.empty()) {
    active_[key] = &group;
  } else if (!group.waiting.empty()) {
    (is_long(group) ? long_line_ : short_line_)[key] = &group;
  } else {
    groups_.erase({group.priority, group.id});
  }
}

RequestGroup* first_ready(const RequestGroups::List& line) {
  const auto found = std::ranges::find_if(line, [](const auto& entry) { return entry.second->is_ready(); });
  return found == line.end() ? nullptr : found->second;
}

std::vector<RequestGroup*> members_of(const RequestGroups::List& list) {
  std::vector<RequestGroup*> groups;
  groups.reserve(list.size());
  for (const auto& [key, group] : list) groups.push_back(group);
  return groups;
}

}  // namespace outrider
