outrider_library(models
  SOURCES
    adaptation.cpp
    config.cpp
    dummy_tensor.cpp
    families.cpp
    gpt2.cpp
    layer_stack.cpp
    layers.cpp
    llama.cpp
    model.cpp
    precision.cpp
    rope.cpp
    token_matrices.cpp
    weight_loader.cpp
  PUBLIC outrider_checkpoint outrider_device)
