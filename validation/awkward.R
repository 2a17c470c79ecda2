# Rscript awkward.R CASES OUTPUT: glmmTMB's log-likelihood on each case of awkward.py.
library(glmmTMB)
paths <- commandArgs(TRUE)

family_of <- function(case) {
  apart <- !is.null(case$hurdle)
  switch(case$family,
    poisson = if (apart) truncated_poisson() else poisson(),
    negative_binomial = if (apart) truncated_nbinom2() else nbinom2(),
    truncated_negative_binomial = truncated_nbinom2(),
    gamma = if (apart) ziGamma("log") else Gamma("log"),
    binomial = binomial(case$link),
    beta_binomial = betabinomial(),
    beta = beta_family(),
    ordered_beta = ordbeta(),
    com_poisson = compois(),
    get(case$family)()
  )
}

fitted <- function(case) {
  fit <- suppressWarnings(glmmTMB(
    as.formula(case$formula), as.data.frame(case$data), family_of(case),
    ziformula = as.formula(c(case$zero_inflation, case$hurdle, "~ 0")[1]),
    dispformula = as.formula(c(case$dispersion, "~ 1")[1])
  ))
  # logLik() withholds the value where the Hessian is not positive definite.
  c(-fit$fit$objective, fit$fit$convergence == 0 && isTRUE(fit$sdr$pdHess))
}

# Some fits never end, and cannot be interrupted.
within_a_minute <- function(case) {
  job <- parallel::mcparallel(fitted(case), silent = TRUE)
  found <- parallel::mccollect(job, wait = FALSE, timeout = 60)[[1]]
  if (is.null(found)) {
    tools::pskill(job$pid, tools::SIGKILL)
    suppressWarnings(parallel::mccollect(job))
  }
  if (is.numeric(found)) found else c(NaN, 0)
}

cat("checksum,loglik,converged\n", file = paths[2])
for (case in jsonlite::fromJSON(paths[1], simplifyDataFrame = FALSE)) {
  found <- within_a_minute(case)
  cat(sprintf("%.6f,%.6f,%d\n", case$checksum, found[1], found[2]), file = paths[2], append = TRUE)
}
