# Commands that zig.cmake cannot set itself, since CMake would put its own in their place.
set(CMAKE_CXX_CREATE_STATIC_LIBRARY "<CMAKE_AR> ar rcs <TARGET> <OBJECTS>")
# Zig's linker takes neither nanobind's list of Python's symbols nor Apple's flags for a bundle.
if(APPLE)
  set(CMAKE_CXX_CREATE_SHARED_MODULE
      "<CMAKE_CXX_COMPILER> <LANGUAGE_COMPILE_FLAGS> -shared -Wl,-undefined,dynamic_lookup -o <TARGET> <OBJECTS> <LINK_LIBRARIES>")
endif()
