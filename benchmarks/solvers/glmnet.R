# Serves glmnet fits to on_cpu.py, one request a line: "version", "defaults", a threshold, or
# "coef", which overwrites the file of float64 inputs (X by columns, y, lams) with the last path.
arguments <- commandArgs(trailingOnly = TRUE)
exchange <- arguments[1]
n <- as.integer(arguments[2])
p <- as.integer(arguments[3])

numbers <- file(exchange, "rb")
X <- matrix(readBin(numbers, "double", n * p), n, p)
y <- readBin(numbers, "double", n)
lams <- readBin(numbers, "double", as.integer(arguments[4]))
close(numbers)

fit_path <- function(lams, ...) {
  glmnet::glmnet(X, y,
    lambda = lams, alpha = as.numeric(arguments[5]), type.gaussian = arguments[6],
    intercept = FALSE, standardize = FALSE, ...
  )
}

installed <- requireNamespace("glmnet", quietly = TRUE)
if (installed) {
  glmnet::glmnet.control(fdev = 0, devmax = 1) # never end the path early
  # glmnet 5 moved the stopping options into a list.
  takes_control <- "control" %in% names(formals(glmnet::glmnet))
  invisible(fit_path(lams[1:2])) # R loads code on first use
}

requests <- file("stdin", "r")
while (length(request <- readLines(requests, 1))) {
  reply <- "done"
  if (request == "version") {
    reply <- if (installed) as.character(packageVersion("glmnet")) else "missing"
  } else if (request == "coef") {
    writeBin(as.vector(as.matrix(fit$beta)), exchange)
  } else if (request == "defaults") {
    fit <- fit_path(lams)
  } else {
    stopping <- list(thresh = as.numeric(request), maxit = 1e9)
    if (takes_control) stopping <- list(control = stopping)
    fit <- do.call(fit_path, c(list(lams), stopping))
  }
  writeLines(reply)
  flush(stdout())
}
