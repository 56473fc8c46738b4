// Compiled once for each instruction set. The table below is the only symbol that it exports.
#include "algebra.hpp"
#include "cholesky.hpp"
#include "left_out.hpp"
#include "lines.hpp"
#include "listed.hpp"
#include "low_rank.hpp"
#include "mixture.hpp"
#include "rectangles.hpp"
#include "starts.hpp"
#include "tuned.hpp"

namespace gaussmix::GAUSSMIX_TARGET {

extern const Kernels kernels;
const Kernels kernels = {
    .doubles = {plan_bytes<double>, plan<double>, accumulate<double>, unpack<double>},
    .singles = {plan_bytes<float>, plan<float>, accumulate<float>, unpack<float>},
    .evaluate = evaluate,
    .shortlist = listed::shortlist,
    .column_bytes = sizeof(Column<double>),
    .tile = kStartTile,
    .survey = survey,
    .potentials = potentials,
    .assign = assign,
    .factorize = factorize,
    .line_sums = line_sums,
    .rectangles = rectangles::masses,
    .left_out = left_out::run,
    .left_out_bytes = left_out::scratch_bytes,
    .low_rank = {low_rank::plan, low_rank::scratch_bytes, low_rank::accumulate, low_rank::evaluate},
    .listed = {listed::plan, listed::scratch_bytes, listed::accumulate},
    .algebra = {algebra::log_product, algebra::dot, algebra::add, algebra::rotate, algebra::multiply},
    .tuned = {tuned::encode, tuned::scratch_bytes<tuned::Batch>, tuned::scratch_bytes<tuned::Work>,
              tuned::view, tuned::tune},
};

}  // namespace gaussmix::GAUSSMIX_TARGET
