# Serves glmnet fits to on_cpu.py, one request a line: "version", "defaults", a threshold, "error"
# or "coef". The last overwrites the file of float64 inputs (for each path: X by columns, y, lams
# and the ratio) with the last paths.
arguments <- commandArgs(trailingOnly = TRUE)
exchange <- arguments[1]
sizes <- setNames(as.list(as.integer(arguments[2:6])), c("n", "p", "lams", "paths", "folds"))

numbers <- file(exchange, "rb")
problems <- lapply(seq_len(sizes$paths), function(index) {
  take <- function(count) readBin(numbers, "double", count)
  list(
    X = matrix(take(sizes$n * sizes$p), sizes$n), y = take(sizes$n),
    lams = take(sizes$lams), ratio = take(1)
  )
})
close(numbers)

fit_path <- function(problem, ...) {
  call <- function(fit, ...) {
    fit(problem$X, problem$y,
      lambda = problem$lams, alpha = problem$ratio, type.gaussian = arguments[7],
      family = arguments[8], intercept = FALSE, standardize = FALSE, ...
    )
  }
  if (sizes$folds == 0) {
    return(call(glmnet::glmnet, ...))
  }
  call(glmnet::cv.glmnet, foldid = sort(rep_len(seq_len(sizes$folds), sizes$n)), ...)
}

installed <- requireNamespace("glmnet", quietly = TRUE)
if (installed) {
  glmnet::glmnet.control(fdev = 0, devmax = 1) # never end the path early
  # glmnet 5 moved the stopping options into a list.
  takes_control <- "control" %in% names(formals(glmnet::glmnet))
  first <- problems[[1]]
  invisible(fit_path(modifyList(first, list(lams = first$lams[1:2])))) # R loads code on first use
}

requests <- file("stdin", "r")
while (length(request <- readLines(requests, 1))) {
  reply <- "done"
  if (request == "version") {
    reply <- if (installed) as.character(packageVersion("glmnet")) else "missing"
  } else if (request == "coef") {
    paths <- lapply(fits, function(fit) (if (sizes$folds) fit$glmnet.fit else fit)$beta)
    kept <- seq_len(min(sapply(paths, ncol)))
    writeBin(as.vector(t(sapply(paths, function(beta) as.vector(beta[, kept])))), exchange)
  } else if (request == "error") {
    reply <- format(min(sapply(fits, function(fit) min(fit$cvm))), digits = 15)
  } else if (request == "defaults") {
    fits <- lapply(problems, fit_path)
  } else {
    stopping <- list(thresh = as.numeric(request), maxit = 1e9)
    if (takes_control) stopping <- list(control = stopping)
    fits <- do.call(lapply, c(list(problems, fit_path), stopping))
  }
  writeLines(reply)
  flush(stdout())
}
