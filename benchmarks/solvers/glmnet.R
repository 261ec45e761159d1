# Serves glmnet fits to glmnet.py. The arguments are a file of float64 inputs, the family, and
# settings as name=number. A request is one line, and so is its reply:
#   version                 glmnet's, or "missing"
#   defaults, or a number   fits at that threshold, and gives the seconds taken
#   error                   the last cross-validation's least error
#   coef                    overwrites the file: for each path or class, and each lam, the intercept
#                           and the coefficients
arguments <- commandArgs(trailingOnly = TRUE)
exchange <- arguments[1]
family <- arguments[2]
pairs <- arguments[-(1:2)]
given <- setNames(as.list(as.numeric(sub(".*=", "", pairs))), sub("=.*", "", pairs))

numbers <- file(exchange, "rb")
take <- function(count) readBin(numbers, "double", count)

take_design <- function() {
  if (given$entries == 0) {
    return(matrix(take(given$n * given$p), given$n))
  }
  parts <- list(x = take(given$entries), i = take(given$entries), p = take(given$p + 1))
  do.call(Matrix::sparseMatrix, c(parts, list(dims = c(given$n, given$p), index1 = FALSE)))
}

take_call <- function(index) {
  call <- list(
    x = take_design(), y = drop(matrix(take(given$n * given$responses), given$n)),
    lambda = take(given$lams), alpha = take(1), family = family
  )
  if (given$options) {
    call <- c(call, list(weights = take(given$n), penalty.factor = take(given$p), lower.limits = 0))
  }
  if (given$cv) call$foldid <- take(given$n) + 1
  if (family == "cox") {
    call$y <- survival::Surv(call$y[, 1], call$y[, 2])
    call$cox.ties <- "breslow"
  } else {
    call$intercept <- given$intercept > 0
  }
  if (given$tuned) {
    call$standardize <- given$options > 0
    # The covariance method pays only for a path on tall data. On a square X it loses.
    if (given$lams > 1) call$type.gaussian <- if (given$n > given$p) "covariance" else "naive"
  }
  call
}

stopping_at <- function(threshold) {
  stopping <- list(thresh = threshold, maxit = 1e9)
  # glmnet 5 moved these options into a list.
  if ("control" %in% names(formals(glmnet::glmnet))) list(control = stopping) else stopping
}

# A matrix for each class, with a column for each lam. Cox's model has no intercept.
columns_of <- function(fit) {
  if (given$cv) fit <- fit$glmnet.fit
  classes <- lapply(c(coef(fit)), as.matrix)
  if (family == "cox") list(rbind(0, classes[[1]])) else classes
}

installed <- requireNamespace("glmnet", quietly = TRUE)
if (installed) {
  calls <- lapply(seq_len(given$paths), take_call)
  glmnet::glmnet.control(fdev = 0, devmax = 1) # A path is never to end early.
  solver <- if (given$cv) glmnet::cv.glmnet else glmnet::glmnet
  # R loads code on first use, so a null fit comes before any that is timed.
  invisible(do.call(glmnet::glmnet, modifyList(calls[[1]], list(lambda = 1e3, foldid = NULL))))
}
close(numbers)

requests <- file("stdin", "r")
while (length(request <- readLines(requests, 1))) {
  reply <- "done"
  if (request == "version") {
    reply <- if (installed) as.character(packageVersion("glmnet")) else "missing"
  } else if (request == "coef") {
    columns <- unlist(lapply(fits, columns_of), recursive = FALSE)
    kept <- seq_len(min(sapply(columns, ncol)))
    writeBin(unlist(lapply(columns, function(path) path[, kept]), use.names = FALSE), exchange)
  } else if (request == "error") {
    reply <- format(min(sapply(fits, function(fit) min(fit$cvm))), digits = 15)
  } else {
    stopping <- if (request == "defaults") list() else stopping_at(as.numeric(request))
    start <- Sys.time()
    fits <- lapply(calls, function(call) do.call(solver, c(call, stopping)))
    reply <- format(as.numeric(Sys.time() - start, units = "secs"), digits = 6)
  }
  writeLines(reply)
  flush(stdout())
}
