# A script: writes to OUTPUT the C++ that holds VERSION and a hash of FILES.
set(hashes "")
foreach(file IN LISTS FILES)
  file(SHA256 "${file}" hash)
  string(APPEND hashes ${hash})
endforeach()
string(SHA256 hash "${hashes}")
file(WRITE "${OUTPUT}" "#include \"bellows/support/fingerprint.h\"

std::string_view bellows::build_fingerprint() { return \"${VERSION}+${hash}\"; }
")
