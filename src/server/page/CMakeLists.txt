# Joins the page's files into one document, which is compiled into the program.

# A change to one of the files makes the next build run CMake again.
function(join_files result)
  set(joined "")
  foreach(name IN LISTS ARGN)
    file(READ ${name} text)
    string(APPEND joined "${text}")
  endforeach()
  set_property(DIRECTORY APPEND PROPERTY CMAKE_CONFIGURE_DEPENDS ${ARGN})
  set(${result} "${joined}" PARENT_SCOPE)
endfunction()

# A security policy spells its hashes in base64, and CMake only in hexadecimal.
function(sha256_in_base64 result text)
  set(alphabet ABCDEFGHIJKLMNOPQRSTUVWXYZabcdefghijklmnopqrstuvwxyz0123456789+/)
  string(SHA256 hex "${text}")
  set(encoded "")
  foreach(bit RANGE 0 255 6)
    math(EXPR first_digit "${bit} / 4")
    string(SUBSTRING "${hex}0" ${first_digit} 2 digits)
    math(EXPR six_bits "(0x${digits} >> (2 - ${bit} % 4)) & 63")
    string(SUBSTRING ${alphabet} ${six_bits} 1 letter)
    string(APPEND encoded ${letter})
  endforeach()
  set(${result} "${encoded}=" PARENT_SCOPE)
endfunction()

find_file(OUTRIDER_MARKDOWN_IT markdown-it.js PATHS /usr/share/javascript/markdown-it NO_CMAKE_FIND_ROOT_PATH
  DOC "markdown-it's bundle for browsers")
# Debian's node-markdown-it has a file of that name which works only in Node.
if(EXISTS "${OUTRIDER_MARKDOWN_IT}")
  file(STRINGS ${OUTRIDER_MARKDOWN_IT} defines_global REGEX "\\.markdownit ?=" LIMIT_COUNT 1)
endif()
if(NOT defines_global)
  message(FATAL_ERROR "The chat page needs markdown-it's bundle for browsers. Install the package libjs-markdown-it, "
    "or set OUTRIDER_MARKDOWN_IT to a release's dist/markdown-it.js.")
endif()

join_files(html index.html)
join_files(style style.css transcript.css markdown.css panels.css)
join_files(script ${OUTRIDER_MARKDOWN_IT}
  dom.js api.js key_dialog.js settings.js attachments.js composer.js request.js draft_tracker.js meter.js reply.js
  tint.js markdown.js turn.js follow.js store.js chat_list.js live.js app.js)
sha256_in_base64(style_hash "${style}")
sha256_in_base64(script_hash "${script}")
string(CONFIGURE "${html}" document @ONLY)
configure_file(document.cpp.in document.cpp @ONLY)
target_sources(outrider_server PRIVATE ${CMAKE_CURRENT_BINARY_DIR}/document.cpp)
