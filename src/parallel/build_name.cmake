# Writes build_name.cpp from VERSION and the contents of FILES.
set(digest "")
foreach(file IN LISTS FILES)
  file(SHA256 ${file} own)
  string(SHA256 digest "${digest}${own}")
endforeach()
string(SUBSTRING ${digest} 0 12 digest)
file(WRITE build_name.cpp "#include \"parallel/build_name.h\"

const char* outrider::parallel::build_name() { return \"${VERSION} (sources ${digest})\"; }
")
