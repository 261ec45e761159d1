# Times one job for peers.py. The file of float64 inputs is overwritten with the seconds, and then
# the coefficients by feature, lam and class.
arguments <- commandArgs(trailingOnly = TRUE)
given <- setNames(
  as.list(as.numeric(arguments[-(1:2)])),
  c("n", "p", "width", "lams", "folds", "options", "entries", "ratio", "tol")
)
numbers <- file(arguments[1], "rb")
take <- function(count) readBin(numbers, "double", count)
take_sparse <- function() {
  parts <- list(x = take(given$entries), i = take(given$entries), p = take(given$p + 1))
  do.call(Matrix::sparseMatrix, c(parts, list(dims = c(given$n, given$p), index1 = FALSE)))
}
call <- list(
  x = if (given$entries) take_sparse() else matrix(take(given$n * given$p), given$n),
  y = drop(matrix(take(given$n * given$width), given$n)),
  lambda = take(given$lams), weights = take(given$n), penalty.factor = take(given$p),
  family = arguments[2], alpha = given$ratio, intercept = FALSE, standardize = given$options > 0,
  lower.limits = if (given$options) 0 else -Inf,
  control = list(thresh = given$tol, maxit = 1e9, fdev = 0, devmax = 1)
)
close(numbers)
if (call$family == "cox") call$y <- survival::Surv(call$y[, 1], call$y[, 2])
invisible(do.call(glmnet::glmnet, modifyList(call, list(lambda = 1e3)))) # R loads code on first use
if (given$folds) call$foldid <- sort(rep_len(seq_len(given$folds), given$n))
start <- Sys.time()
fit <- do.call(if (given$folds) glmnet::cv.glmnet else glmnet::glmnet, call)
seconds <- as.numeric(Sys.time() - start, units = "secs")
beta <- (if (given$folds) fit$glmnet.fit else fit)$beta
writeBin(c(seconds, unlist(lapply(c(beta), as.vector), use.names = FALSE)), arguments[1])
