# Builds with the Clang, linker and C++ library inside Zig.
# The environment gives the program as ZIG and, to build for another system, a triple as ZIG_TARGET.
file(TO_CMAKE_PATH "$ENV{ZIG}" zig)
set(target "$ENV{ZIG_TARGET}")
if(target MATCHES "^([^-]+)-([a-z]+)")
  set(CMAKE_SYSTEM_PROCESSOR ${CMAKE_MATCH_1})
  set(system_linux Linux)
  set(system_macos Darwin)
  set(system_windows Windows)
  set(CMAKE_SYSTEM_NAME ${system_${CMAKE_MATCH_2}})
elseif(CMAKE_HOST_WIN32)
  set(target x86_64-windows-gnu)
else()
  set(target native)
endif()

# Left alone, Zig would use every instruction that this processor has.
set(CMAKE_CXX_COMPILER "${zig}" c++ -target ${target} -mcpu=baseline)
# It would also keep frame pointers and read -O3 as -O2. It compiles its C++ library anew for each mix of
# -O and -s that it links with, so CMake's trials take the same flags as the module.
set(CMAKE_CXX_FLAGS_INIT "-O2 -s -fomit-frame-pointer")
set(CMAKE_CXX_FLAGS_RELEASE_INIT "-Xclang -O3")
set(CMAKE_TRY_COMPILE_CONFIGURATION Release)
set(CMAKE_AR "${zig}" CACHE FILEPATH "")
set(CMAKE_USER_MAKE_RULES_OVERRIDE_CXX "${CMAKE_CURRENT_LIST_DIR}/zig-rules.cmake")
