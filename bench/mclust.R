# Rscript mclust.R FILE n d k covariance steps: prints the seconds of EM and the mean log-likelihood after it.
# With "select" for the covariance: the seconds of Mclust(), and its best BIC with the sign turned.
suppressMessages(library(mclust))
arguments <- commandArgs(trailingOnly = TRUE)
sizes <- as.integer(arguments[c(2, 3, 4, 6)])
n <- sizes[1]; d <- sizes[2]; k <- sizes[3]; steps <- sizes[4]
numbers <- matrix(readBin(arguments[1], "double", (n + k) * d), ncol = d, byrow = TRUE)
rows <- numbers[1:n, , drop = d == 1]

if (arguments[5] == "select") {
  set.seed(0)
  began <- Sys.time()
  score <- -Mclust(rows, verbose = FALSE)$bic
} else {
  family <- c(full = "VVV", tied = "EEE", diag = "VVI", spherical = "VII")[[arguments[5]]]
  if (d == 1) family <- substr(family, 1, 1)
  start <- list(pro = rep(1 / k, k), mean = drop(t(numbers[n + 1:k, , drop = FALSE])), variance = list(sigmasq = 1))
  if (d > 1) start$mean <- matrix(start$mean, d, k)
  z <- estep(rows, if (d == 1) "E" else "EII", start)$z
  began <- Sys.time()
  score <- me(rows, family, z, control = emControl(itmax = c(steps, 1000), tol = c(0, 0)), warn = FALSE)$loglik / n
}
cat(sprintf("%.6f %.12f\n", as.numeric(Sys.time() - began, units = "secs"), score))
