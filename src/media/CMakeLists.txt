find_package(GIF REQUIRED)
find_package(OpenSSL REQUIRED)
pkg_check_modules(codecs REQUIRED IMPORTED_TARGET GLOBAL libexif libjpeg libwebpdemux libwebp spng)

outrider_library(media
  SOURCES bitmap.cpp gif.cpp image_file.cpp image_url.cpp jpeg.cpp png.cpp resize.cpp webp.cpp
  PUBLIC outrider_base
  PRIVATE outrider_net GIF::GIF OpenSSL::Crypto PkgConfig::codecs)
# Its loops over pixels need vectorizing.
target_compile_options(outrider_media PRIVATE -ftree-vectorize)
