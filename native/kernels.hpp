// What each instruction set provides. Plain data only: an inline function here would be compiled for
// every target, and the linker would keep an arbitrary one.
#pragma once

#include <stddef.h>
#include <stdint.h>

namespace gaussmix {

struct Rows {
  const char* data;
  ptrdiff_t row_stride, column_stride;  // in bytes
  size_t n, d;
  bool single;                     // float32, or else float64
  const double* weights;           // null for all ones
  const int32_t* codes = nullptr;  // n × n_categories places among all levels, or −1 for a gap
  size_t n_categories = 0;
  const int32_t* labels = nullptr;  // each row's known component, or −1
  const double* errors = nullptr;   // n × error_width: variances, or whole matrices
  size_t error_width = 0;
  const double* bounds = nullptr;  // n × bounds_width: a column or −1, a low and a high, in turn
  size_t bounds_width = 0;
  const double* covariates = nullptr;  // n × n_covariates
  size_t n_covariates = 0;
};

struct Range {
  size_t begin, end;
};

// In the order of gaussmix.covariance.Form.code.
enum class Form { diagonal, tied, full };

// One mixture. The arrays are those of gaussmix.stats.Components and Request.
struct Model {
  size_t k, d;
  Form form;
  const double *log_weights, *means, *factors;
  const double* centres;           // null for the means
  const int32_t* labels;           // null for responsibilities
  const double* levels = nullptr;  // k × n_levels log probabilities; null without categories
  size_t n_levels = 0;
  const double* dofs = nullptr;   // k degrees of freedom; null for Gaussians
  const double* noise = nullptr;  // the uniform component, as noise.hpp has it, or null
  size_t error_width = 0;         // that of the rows which it is to score
  bool bounded = false;           // whether those rows have bounds
  const double* gate = nullptr;   // k × (2 + 2 n_covariates), or null for the same weights in every row
  size_t n_covariates = 0;
};

// Ways of going about a pass. The slower ones are taken only once the faster have proved unfit.
struct Route {
  bool single;   // float32 lanes
  bool gaps;     // rows may hold NaN
  bool pooling;  // a tied scatter may be taken once, about a common origin
};

// One model's gaussmix.stats.Stats, zero on entry.
struct Stats {
  double *counts, *first, *scatter, *loglik, *log_certainty;
  double* levels = nullptr;
  double *tails = nullptr, *noise = nullptr, *gate = nullptr;
};

// gaussmix.stats.Scores, with null for what is not wanted.
struct Scores {
  double* logpdf;
  int64_t* labels;
  double *certainty, *posterior, *filled, *variances;
};

// The public head of a plan, which is a model laid out for one target's lanes.
struct Plan {
  size_t tile;           // rows taken at a time
  size_t sums;           // doubles that accumulate adds into
  size_t scratch_bytes;  // for each thread
};

struct Mixture {
  size_t (*plan_bytes)(const Model&, Route);
  const Plan* (*plan)(const Model&, Route, void* memory);
  // False where a row has a gap that the route did not allow for.
  bool (*accumulate)(const Plan*, const Rows&, Range, void* scratch, double* sums);
  // False where pooling has cancelled too many digits.
  bool (*unpack)(const Plan*, const double* sums, const Stats&);
};

// A diagonal model whose covariances gain L Lᵀ.
struct LowRank {
  Model diagonal;
  const double* loadings;  // k × q × d
  size_t q, width;         // the width is a multiple of 16, and above d + q
};

// With u = (x − centre, z, 1, padding) for factors z, a component's sums are (q + 2) × width: those of z uᵀ,
// of u and of the squares of x − centre. After all k come the log-likelihood, the log certainty, the
// noise's count, and for each component the 4 sums of its tails and the counts of its levels.
struct LowRankPass {
  size_t (*plan)(const LowRank&, void* memory);  // returns its bytes, and over null does no more
  size_t (*scratch_bytes)(const LowRank&);
  void (*accumulate)(const LowRank&, const void* plan, const Rows&, Range, void* scratch, double* sums);
  void (*evaluate)(const LowRank&, const void* plan, const Rows&, Range, void* scratch, const Scores&);
};

// List i is members[starts[i]], ..., members[starts[i + 1] − 1], in ascending order. Under a diagonal model
// each row lists its components, and under a full one each component lists its rows.
struct Shortlists {
  const int64_t* starts;
  const int32_t* members;
};

struct Pair {
  int32_t row, component;
};

// A row lists its `nearest` likeliest components, and any other within `margin` nats of the first.
constexpr size_t kMostNearest = 32;
struct Reach {
  size_t nearest;
  double margin;
};

// For a diagonal model. The sums are each component's first moments and squares, both padded to a multiple
// of kListedPadding, and then the k counts, the log-likelihood and the log certainty.
constexpr size_t kListedPadding = 8;
struct ListedPass {
  size_t (*plan)(const Model&, void* memory);  // returns its bytes, and over null does no more
  size_t (*scratch_bytes)(const Model&);
  void (*accumulate)(const Model&, void* plan, const Rows&, const int32_t* order, Range, Shortlists,
                     void* scratch, double* sums);
};

struct Centres {
  const double* points;  // k × d
  size_t k;
};

// n mixtures on the line. The arrays are k × n; shared scales are one for each component.
struct Lines {
  size_t k, n;
  const double *weights, *means, *scales;  // a scale is 1 / sd
  bool shared_scales;
};

// n rows of d coordinates in `columns` runs, and k components, a multiple of kLeftOutBand.
constexpr size_t kLeftOutBand = 8;
struct LeftOut {
  size_t n, d, k, columns, widest;
  const double* points;      // n × d
  const int64_t* starts;     // each column's first coordinate, and then d
  const int64_t* classes;    // n × columns rows of `tilts`
  const double* tilts;       // any × k: what a cell adds to each component's log density
  const double* heights;     // k: the log of weight times √|Λ|
  const double* means;       // d × k
  const double* precisions;  // (k / kLeftOutBand) × d × d × kLeftOutBand
  double cutoff;             // the log of the least share that counts, over the greatest
};

// Dense arithmetic for the steps between passes. Matrices are stored by rows.
struct Algebra {
  double (*log_product)(const double* x, size_t step, size_t n);
  double (*dot)(const double* x, const double* y, size_t n);
  void (*add)(double* y, double scale, const double* x, size_t n);             // y += scale × x
  void (*rotate)(double* x, double* y, size_t n, double cosine, double sine);  // x turns towards y
  // out = Aᵀ B, where A is inner × rows and B is inner × columns.
  void (*multiply)(const double* a, const double* b, double* out, size_t inner, size_t rows, size_t columns);
};

// One way in which a column feeds tuned members. gaussmix.learning.terms.Term describes it.
enum class TermKind { line, hats, codes };
struct Term {
  TermKind kind;
  size_t first, count;  // its first feature, and its knots
  double period, unit;
  const double *knots, *heights;
};

constexpr size_t kTunedWidth = 64, kTunedComponents = 7;
// n rows, each with `slots` features and their values. Outputs come in whole blocks of 16.
struct TunedRows {
  size_t n, slots, features, terms, outputs, classes;  // no classes for a number
  const int32_t* places;
  const float* values;
  const int32_t* term_of;  // for each slot
};

// A step whose rate is negative moves the terms' scales, by its size, and any other moves all but them.
struct Tuning {
  size_t steps, batch;  // a batch is a multiple of 64 rows
  uint64_t seed;
  const int32_t *rows, *column_of;                 // steps × batch; for each slot
  const float *rates, *targets, *weights, *paces;  // for each step, row, row and feature
  float masked;                                    // the share of rows that lose columns at random
  float of_squares;                                // the weight of half the mean's squared error
  float least_log_sd;
};

struct TunedPass {
  void (*encode)(const Term&, size_t n, const double* cells, size_t stride, size_t slots, int32_t* places,
                 float* values);
  size_t (*view_bytes)(const TunedRows&), (*tune_bytes)(const TunedRows&);
  void (*view)(const TunedRows&, const float* parameters, void* scratch, double* views);
  double (*tune)(const TunedRows&, const Tuning&, void* scratch, float* parameters, float* firsts,
                 float* seconds);
};

struct Kernels {
  Mixture doubles, singles;
  bool (*evaluate)(const Plan*, const Rows&, Range, void* scratch, const Scores&);

  // Writes pairs from `next` on, and adds the loglik and log certainty to a vector's width of sums. Returns
  // the pairs' end, or null where a row has a gap.
  Pair* (*shortlist)(const Plan*, const Rows&, Range, Reach, void* scratch, Pair* next, double* sums);

  // The passes below need this much scratch for each of d + k + 2 columns.
  size_t column_bytes, tile;
  // Adds rows used, gaps and weight, then each column's weight, sum and squares about the centre.
  void (*survey)(const Rows&, Range, const double* centre, void* scratch, double* sums);
  // Adds, for each candidate, Σ weight × min(closest, squared distance); `keep` stores the minima.
  void (*potentials)(const Rows&, Range, Centres, double* closest, bool keep, void* scratch, double* sums);
  // Relabels rows. Adds the number moved, then each cluster's change in rows, weight and Σ (x − origin).
  void (*assign)(const Rows&, Range, Centres, const double* origin, int32_t* labels, void* scratch,
                 double* sums);

  // Writes the upper-triangular U with cov⁻¹ = U Uᵀ. With a floor, a pivot below it is raised, in cov too.
  // Returns 0, or 1 where a pivot was raised, or 2 where cov is not positive definite. Work holds d.
  int (*factorize)(double* cov, size_t d, const double* floor, double* factor, double* work);

  // Writes 4 × n sums over components, each mixture at its own point: the weight of those whose mean is
  // passed, their mass above less the others' mass below, and √(2π) times the density and its slope.
  void (*line_sums)(const Lines&, const double* points, double* sums);
  // The mass of two standard normals in each of n rectangles, whose two sides are (low, high, width).
  void (*rectangles)(size_t n, const double* sides, const double* correlations, double* masses);

  // For each observed cell, given the rest of its row: the components' columns × n × k shares, and the
  // d × n × k means and variances of its coordinates. A gap gets shares of 0.
  void (*left_out)(const LeftOut&, void* scratch, double* shares, double* means, double* variances);
  size_t (*left_out_bytes)(const LeftOut&);

  LowRankPass low_rank;
  ListedPass listed;
  Algebra algebra;
  TunedPass tuned;
};

}  // namespace gaussmix
