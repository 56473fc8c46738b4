// The 14 covariance families, Σ = λ D A Dᵀ (Celeux and Govaert 1995).
#pragma once

#include "records.hpp"

namespace gaussmix::em {

// As gaussmix.engine.rules.families.Family. Each letter is E, V or I.
struct Family {
  char volume, shape, orientation;
  size_t sweeps;

  Form form() const {
    return orientation == 'I'                                    ? Form::diagonal
           : volume == 'E' && shape == 'E' && orientation == 'E' ? Form::tied
                                                                 : Form::full;
  }
  // Whether the M-step only averages. The others take determinants, and need them positive.
  bool is_linear() const {
    return shape == 'I' || (volume == shape && (orientation == 'I' || orientation == shape));
  }
};

// Keeps only the diagonals of a stack.
void keep_diagonals(Shape& shape, Vector& covs);

// Turns the components' own covariances into the family's best. Families without a closed form go on from
// their `memory`.
void project(Job& job, const Family& family, Values counts, Shape& shape, Vector& covs, Array& memory);

}  // namespace gaussmix::em
