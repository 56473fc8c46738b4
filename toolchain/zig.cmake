# Builds with the Clang, linker and C++ library inside Zig.
# The environment gives the program as ZIG, and the system to build for as ZIG_TARGET.
file(TO_CMAKE_PATH "$ENV{ZIG}" zig)

# Left alone, Zig would use every instruction that this processor has.
set(CMAKE_CXX_COMPILER "${zig}" c++ -target $ENV{ZIG_TARGET} -mcpu=baseline)
# It would also keep frame pointers and read -O3 as -O2. It compiles its C++ library anew for each mix of
# -O and -s that it links with, so CMake's trials take the same flags as the module.
set(CMAKE_CXX_FLAGS_INIT "-O2 -s -fomit-frame-pointer")
set(CMAKE_CXX_FLAGS_RELEASE_INIT "-Xclang -O3")
set(CMAKE_TRY_COMPILE_CONFIGURATION Release)
set(CMAKE_AR "${zig}" CACHE FILEPATH "")
# For macOS CMake insists on this tool, though the module never needs it.
set(CMAKE_INSTALL_NAME_TOOL false CACHE FILEPATH "")
set(CMAKE_USER_MAKE_RULES_OVERRIDE_CXX "${CMAKE_CURRENT_LIST_DIR}/zig-rules.cmake")
