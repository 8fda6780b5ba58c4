#pragma once

#include "server/service.h"

// A route either arranges for its call to be answered, or throws.
namespace outrider::server::routes {

void chat_completions(const Service& service, const Call& call);
void chat_completions_batch(const Service& service, const Call& call);
void completions(const Service& service, const Call& call);
void detokenize(const Service& service, const Call& call);
void invocations(const Service& service, const Call& call);
void load_lora_adapter(const Service& service, const Call& call);
void unload_lora_adapter(const Service& service, const Call& call);
void messages(const Service& service, const Call& call);
void count_message_tokens(const Service& service, const Call& call);
void responses(const Service& service, const Call& call);
void count_response_tokens(const Service& service, const Call& call);
void get_response(const Service& service, const Call& call, const std::string& id);
void cancel_response(const Service& service, const Call& call, const std::string& id);
void delete_response(const Service& service, const Call& call, const std::string& id);
void models(const Service& service, const Call& call);
void get_model(const Service& service, const Call& call, const std::string& id);
void tokenize(const Service& service, const Call& call);
void tokenizer_info(const Service& service, const Call& call);

void classify(const Service& service, const Call& call);
void embeddings(const Service& service, const Call& call);
void pooling(const Service& service, const Call& call);
void rerank(const Service& service, const Call& call);
void score(const Service& service, const Call& call);

void generate(const Service& service, const Call& call);
void get_world_size(const Service& service, const Call& call);
void is_paused(const Service& service, const Call& call);
void is_sleeping(const Service& service, const Call& call);
void pause(const Service& service, const Call& call);
void reset_prefix_cache(const Service& service, const Call& call);
void resume(const Service& service, const Call& call);
void server_info(const Service& service, const Call& call);
void sleep(const Service& service, const Call& call);
void update_weights(const Service& service, const Call& call);
void wake_up(const Service& service, const Call& call);

void health(const Service& service, const Call& call);
void load(const Service& service, const Call& call);
void metrics(const Service& service, const Call& call);
void page(const Service& service, const Call& call);
void version(const Service& service, const Call& call);

}  // namespace outrider::server::routes
