find_package(OpenSSL REQUIRED)
pkg_check_modules(libzip REQUIRED IMPORTED_TARGET GLOBAL libzip)

outrider_library(checkpoint
  SOURCES
    checkpoint_files.cpp file_names.cpp input_file.cpp model_source.cpp pickle.cpp safetensors.cpp stored_tensor.cpp
    torch_file.cpp weight_files.cpp zip_directory.cpp
    gguf/architectures/deepseek.cpp
    gguf/architectures/deepseek_v4.cpp
    gguf/architectures/gemma.cpp
    gguf/architectures/gemma4.cpp
    gguf/architectures/gpt.cpp
    gguf/architectures/lfm.cpp
    gguf/architectures/llama.cpp
    gguf/architectures/mamba.cpp
    gguf/architectures/qwen3_5.cpp
    gguf/architectures/qwen4.cpp
    gguf/architecture.cpp gguf/codebook_decoders.cpp gguf/decoders.cpp
    gguf/header.cpp gguf/model_config.cpp gguf/model_file.cpp gguf/modules.cpp gguf/names.cpp gguf/types.cpp
    gguf/projector_file.cpp gguf/tensor_changes.cpp gguf/vocabulary.cpp
    hub/cache.cpp hub/client.cpp hub/download_progress.cpp hub/inventory.cpp hub/listing.cpp hub/partial_file.cpp
    hub/session.cpp hub/settings.cpp hub/snapshot.cpp
    quantized/bitsandbytes.cpp quantized/by_inputs.cpp quantized/by_outputs.cpp quantized/column_reader.cpp
    quantized/float4.cpp quantized/gather.cpp quantized/module.cpp quantized/packed_words.cpp quantized/scheme.cpp
  PUBLIC outrider_base
  PRIVATE outrider_net outrider_options OpenSSL::Crypto PkgConfig::libzip)
# These loops touch every weight, and are worth vectorizing.
set_source_files_properties(gguf/codebook_decoders.cpp gguf/decoders.cpp
  quantized/bitsandbytes.cpp quantized/by_inputs.cpp quantized/by_outputs.cpp quantized/float4.cpp
  quantized/packed_words.cpp
  PROPERTIES COMPILE_OPTIONS -O3)
