# Times leaps::regsubsets for exact.py. The arguments are a file of float64 (X by columns, then y),
# n, p, the largest size and the number of runs. It prints the version, the median seconds, and the
# least residual sum of squares of each size.
arguments <- commandArgs(trailingOnly = TRUE)
sizes <- setNames(as.list(as.integer(arguments[2:5])), c("n", "p", "most", "runs"))
table <- matrix(readBin(arguments[1], "double", sizes$n * (sizes$p + 1)), sizes$n)
X <- table[, seq_len(sizes$p)]
y <- table[, sizes$p + 1]

search <- function() leaps::regsubsets(X, y, nvmax = sizes$most, really.big = TRUE)
best <- search() # R loads code on first use
seconds <- replicate(sizes$runs, {
  start <- Sys.time()
  search()
  as.numeric(Sys.time() - start, units = "secs")
})
cat(as.character(packageVersion("leaps")), format(c(median(seconds), best$ress[-1, 1]), digits = 17))
