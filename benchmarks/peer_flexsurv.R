# Occupancy with intervals from flexsurv on ebmt4, with one model for each of the 12 transitions.
# Usage: Rscript peer_flexsurv.R [draws]. Prints the seconds per draw: Markov at 50 times, and
# semi-Markov at one time from 10,000 paths.
suppressMessages({
  library(flexsurv)
  library(mstate)
})
draws <- as.integer(c(commandArgs(trailingOnly = TRUE), 100)[1])
data(ebmt4)
graph <- transMat(list(c(2, 3, 5, 6), c(4, 5, 6), c(4, 5, 6), c(5, 6), c(), c()))
columns <- c("rec", "ae", "recae", "rel", "srv")
covariates <- c("year", "agecl", "proph", "match")
long <- msprep(
  time = c(NA, columns), status = c(NA, paste0(columns, ".s")),
  data = ebmt4, trans = graph, keep = covariates
)
long[c("Tstart", "Tstop", "time")] <- long[c("Tstart", "Tstop", "time")] / 365.25
profile <- ebmt4[1, covariates]

fits <- function(formula, dist) {
  fit <- function(k) flexsurvreg(formula, data = long[long$trans == k, ], dist = dist)
  suppressWarnings(lapply(1:12, fit))
}
# The ODE solver fails on Weibull hazards that are infinite at 0.
markov <- fits(Surv(Tstart, Tstop, status) ~ year + agecl + proph + match, "gompertz")
reset <- fits(Surv(time, status) ~ year + agecl + proph + match, "weibull")

per_draw <- function(call) system.time(capture.output(call))[["elapsed"]] / draws
set.seed(1)
seconds <- suppressWarnings(c(
  per_draw(pmatrix.fs(markov, graph, t = 1:50 / 5, newdata = profile, ci = TRUE, B = draws)),
  per_draw(pmatrix.simfs(reset, graph, t = 5, newdata = profile, M = 10000, ci = TRUE, B = draws))
))
cat(seconds, "\n")
