# Times one job for runners.py. The file of float64 inputs is overwritten with the best time, and
# then for each class the intercepts and the coefficients, by lam.
arguments <- commandArgs(trailingOnly = TRUE)
given <- setNames(as.list(as.numeric(arguments[-(1:2)])), c("n", "p", "width", "lams", "folds"))
numbers <- file(arguments[1], "rb")
take <- function(count) readBin(numbers, "double", count)
call <- list(
  x = matrix(take(given$n * given$p), given$n),
  y = drop(matrix(take(given$n * given$width), given$n)),
  lambda = take(given$lams), family = arguments[2]
)
if (given$folds) call$foldid <- take(given$n) + 1
close(numbers)
if (call$family == "cox") {
  call$y <- survival::Surv(call$y[, 1], call$y[, 2])
  call$cox.ties <- "breslow"
}
times <- c()
while (length(times) < 2 || (length(times) < 10 && sum(times) < 2)) {
  start <- Sys.time()
  fit <- do.call(if (given$folds) glmnet::cv.glmnet else glmnet::glmnet, call)
  times <- c(times, as.numeric(Sys.time() - start, units = "secs"))
}
path <- lapply(c(coef(if (given$folds) fit$glmnet.fit else fit, s = call$lambda)), as.matrix)
if (call$family == "cox") path <- list(rbind(0, path[[1]]))
writeBin(c(min(times), unlist(path, use.names = FALSE)), arguments[1])
