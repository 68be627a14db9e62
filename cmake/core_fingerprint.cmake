# Defines build_fingerprint(), which keeps one build from running another's cached code.
file(GLOB_RECURSE fingerprinted CONFIGURE_DEPENDS
  src/bellows/backends/* src/bellows/ir/* src/bellows/loops/*)
set(fingerprint_source ${PROJECT_BINARY_DIR}/fingerprint.cpp)
add_custom_command(
  OUTPUT ${fingerprint_source}
  COMMAND ${CMAKE_COMMAND} -DVERSION=${PROJECT_VERSION} "-DFILES=${fingerprinted}"
          -DOUTPUT=${fingerprint_source} -P ${CMAKE_CURRENT_LIST_DIR}/write_fingerprint.cmake
  DEPENDS ${fingerprinted} ${CMAKE_CURRENT_LIST_DIR}/write_fingerprint.cmake
  COMMENT "Hashing the code generator's sources"
  VERBATIM)
target_sources(bellows_core PRIVATE ${fingerprint_source})
