outrider_library(speculation
  SOURCES
    acceptance.cpp
    cost_model.cpp
    draft_checkpoint.cpp
    draft_planner.cpp
    drafting.cpp
    load_proposer.cpp
    neural_proposer.cpp
    speculator.cpp
    state_store.cpp
    proposers/block_tags.cpp
    proposers/column_tokens.cpp
    proposers/draft_model.cpp
    proposers/eagle.cpp
    proposers/eagle_head.cpp
    proposers/grammar_guide.cpp
    proposers/medusa.cpp
    proposers/mlp_speculator.cpp
    proposers/ngram.cpp
    proposers/own_text.cpp
    proposers/recurrent_track.cpp
    proposers/suffix.cpp
    proposers/votes.cpp
  PUBLIC outrider_cache outrider_models outrider_sampling
  PRIVATE outrider_text)
