// What the core needs of a compiler: C++20 with its library, a linker, and vector extensions.
#include <span>
#include <string>

typedef float Floats __attribute__((vector_size(16)));
typedef double Doubles __attribute__((vector_size(32)));

int main(int count, char** arguments) {
  const std::string name = std::span(arguments, count).front();
  const Floats lanes = Floats{} + float(name.size());
  const Doubles wide = __builtin_convertvector(lanes > 0 ? lanes : -lanes, Doubles);
  return wide[0] < 0;
}
