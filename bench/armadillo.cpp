// armadillo FILE n d k covariance steps: prints the seconds of EM and the mean log-likelihood after it.
#include <armadillo>
#include <cstdio>
#include <string>

template <class Model, class Covs>
void run(const arma::mat& rows, const arma::mat& means, const Covs& covs, int steps) {
  Model model;
  model.set_params(means, covs, arma::rowvec(means.n_cols, arma::fill::value(1.0 / means.n_cols)));
  arma::wall_clock clock;
  clock.tic();
  model.learn(rows, means.n_cols, arma::eucl_dist, arma::keep_existing, 0, steps, 1e-300, false);
  const double seconds = clock.toc();
  std::printf("%.9f %.12f\n", seconds, model.avg_log_p(rows));
}

int main(int, char** arguments) {
  const int n = std::stoi(arguments[2]), d = std::stoi(arguments[3]), k = std::stoi(arguments[4]);
  arma::mat numbers;
  numbers.load(arguments[1], arma::raw_binary);
  numbers.reshape(d, n + k);
  const arma::mat rows = numbers.head_cols(n), means = numbers.tail_cols(k);
  const int steps = std::stoi(arguments[6]);
  if (std::string(arguments[5]) == "diag") {
    run<arma::gmm_diag>(rows, means, arma::mat(d, k, arma::fill::ones), steps);
  } else {
    arma::cube covs(d, d, k);
    covs.each_slice() = arma::mat(d, d, arma::fill::eye);
    run<arma::gmm_full>(rows, means, covs, steps);
  }
}
